# @package _global_
steps: 100_000
env:
  num_envs: 32
algo:
  gamma: 0.97
  batch_size: 256
  warmup_steps: 1_280
network:
  hidden: [64, 64]
  critic_hidden: [64, 64]
eval:
  every: 25_000
