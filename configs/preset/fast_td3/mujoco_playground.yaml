# @package _global_
# FastTD3's settings for Playground, with fewer envs and smaller networks for a CPU.
steps: 1_600_000
env:
  num_envs: 64
  stagger: true
algo:
  lr: {start: 1e-3, end: 1e-4}
eval:
  every: 400_000
