# @package _global_
# FastSAC's published settings, here for 1024 envs. They need a GPU and a batched env.
steps: 100_000_000
env:
  num_envs: 1024
algo:
  lr: 3e-4
  batch_size: 8_192
  updates_per_step: 8.0
  buffer_size: 1_048_576
  warmup_steps: 10_240
network:
  hidden: [512, 256, 128]
  critic_hidden: [768, 384, 192]
eval:
  every: 5_000_000
log:
  every: 100_000
