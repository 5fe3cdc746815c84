# @package _global_
# Soft actor-critic: off-policy, with an entropy bonus.
defaults:
  - common/soft
  - _self_

algo:
  name: sac
  lr: 1e-3
  batch_size: 128
  actor_delay: 2
  tau: 0.01
  temperature: 0.2
  normalize_obs: true
