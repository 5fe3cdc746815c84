# @package _global_
# What every algorithm that learns from `data` alone has in common. Its steps count updates.
algo:
  rollout_steps: 100  # updates between two looks at the clock, the logs and the evaluations
  normalize_obs: true  # by the data's mean and deviation

steps: 100_000
env:
  num_envs: 1
network:
  hidden: [256, 256]
  activation: relu
  orthogonal: false
eval:
  every: 10_000
log:
  every: 1_000
