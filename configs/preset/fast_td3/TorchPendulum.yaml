# @package _global_
defaults: [/preset/fast_td3/Pendulum-v1, _self_]
steps: 600_000
env:
  num_envs: 256
eval:
  every: 150_000
