# @package _global_
# The same with fewer envs, since on a CPU each is a scene of its own.
defaults: [/preset/ppo/mani_skill-gpu, _self_]
steps: 1_000_000
env:
  num_envs: 8
algo:
  rollout_steps: 250
  batch_size: 250
eval:
  every: 100_000
  env:
    num_envs: 5
log:
  every: 10_000
