# @package _global_
# Implicit Q-learning: learns from a data set, and prefers its better actions.
defaults:
  - common/actor_q
  - common/offline
  - _self_

algo:
  name: iql
  _target_: rltrain.algorithms.iql.IQL
  lr: {start: 1e-3, end: 0}
  critic_lr: 1e-3
  tau: 0.02
  normalize_reward: true
  expectile: 0.7  # of Q that a state's value learns: 0.5 is the data's mean, and near 1 its best
  advantage_weight: 1.0  # an action is imitated with the weight exp(this * its advantage)
  normalize_advantage: true  # divide advantages by their root mean square in the batch
  max_weight: 100.0  # the largest weight of an action
