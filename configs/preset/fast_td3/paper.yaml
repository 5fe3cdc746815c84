# @package _global_
# FastTD3's published settings for MuJoCo Playground. They need a GPU and a batched env.
steps: 100_000_000
env:
  num_envs: 1024
algo:
  lr: 3e-4
  gamma: 0.97
  batch_size: 32_768
  buffer_size: 10_485_760
  warmup_steps: 10_240
network:
  hidden: [512, 256, 128]
  critic_hidden: [1024, 512, 256]
eval:
  every: 5_000_000
log:
  every: 100_000
