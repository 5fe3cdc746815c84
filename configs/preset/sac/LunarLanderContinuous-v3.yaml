# @package _global_
# A long horizon and n-step returns keep the lander from settling for hovering.
defaults: [/preset/sac/classic, _self_]
steps: 150_000
algo:
  lr: {start: 1e-3, end: 0.0}
  gamma: 0.995
  batch_size: 128
  tau: 0.02
  n_step: 5
  warmup_steps: 5_000
  temperature: 0.2
network:
  hidden: [64, 64]
eval:
  every: 25_000
