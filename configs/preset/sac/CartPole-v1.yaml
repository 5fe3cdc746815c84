# @package _global_
defaults: [/preset/sac/classic, _self_]
steps: 50_000
algo:
  lr: {start: 2e-3, end: 0.0}
  batch_size: 64
  rollout_steps: 16
  updates_per_step: 0.5
  n_step: 3
  tau: 0.02
  entropy_share: 0.7
network:
  hidden: [64, 64]
eval:
  every: 5_000
