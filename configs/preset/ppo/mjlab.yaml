# @package _global_
# The same with fewer envs and steps, for a CPU.
defaults: [/preset/ppo/mjlab-gpu, _self_]
steps: 1_536_000
env:
  num_envs: 64
algo:
  batch_size: 384
eval:
  every: 300_000
  episodes: 10
  final_episodes: 20
  env:
    num_envs: 20
log:
  every: 5_000
