# @package _global_
# TD3 that learns from a data set, and stays near its actions.
defaults:
  - td3
  - common/offline
  - _self_

algo:
  name: td3_bc
  _target_: rltrain.algorithms.td3_bc.TD3BC
  lr: 3e-4
  q_weight: 2.5  # of the critics' value, over its mean size, against the squared distance to the data
