# @package _global_
steps: 100_000
algo:
  lr: {start: 2e-3, end: 0.0}
  batch_size: 64
  rollout_steps: 16
  target_every: 128
network:
  hidden: [64, 64]
eval:
  every: 5_000
