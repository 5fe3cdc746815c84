# @package _global_
# FastTD3's settings for Playground, with fewer envs and smaller networks for a CPU.
steps: 400_000
env:
  num_envs: 64
  stagger: true
eval:
  every: 100_000
