# @package _global_
# The same with fewer envs and steps, for a CPU.
defaults: [/preset/ppo/mujoco_playground-robots-gpu, _self_]
steps: 3_000_000
env:
  num_envs: 128
algo:
  batch_size: 640
eval:
  every: 1_000_000
  final_episodes: 20
  env:
    num_envs: 20
log:
  every: 20_000
