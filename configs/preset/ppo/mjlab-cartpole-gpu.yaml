# @package _global_
defaults: [/preset/ppo/mjlab-cartpole, _self_]
steps: 65_536_000  # 500 rounds
env:
  num_envs: 4096
algo:
  batch_size: 32_768
eval:
  every: 10_000_000
log:
  every: 500_000
