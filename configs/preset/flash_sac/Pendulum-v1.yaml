# @package _global_
steps: 15_000
algo:
  lr: {start: 3e-3, end: 0.0}
  gamma: 0.98
  batch_size: 64
  warmup_steps: 1_000
network:
  hidden: [32]
  critic_hidden: [32]
eval:
  every: 5_000
