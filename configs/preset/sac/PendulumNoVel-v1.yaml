# @package _global_
# For network=gru or network=lstm.
defaults: [/preset/sac/classic, _self_]
steps: 30_000
algo:
  lr: {start: 3e-3, end: 0.0}
  gamma: 0.95
  batch_size: 128
  rollout_steps: 8
  updates_per_step: 0.5
  n_step: 2
  tau: 0.02
  context_length: 8
  burn_in: 4
network:
  hidden: [64, 64]
  memory_size: 32
eval:
  every: 5_000
