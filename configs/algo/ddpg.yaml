# @package _global_
# TD3 with one critic, no delay and no target noise.
defaults:
  - td3
  - _self_

algo:
  name: ddpg
  actor_delay: 1
  target_noise: 0.0
  critic:
    count: 1
