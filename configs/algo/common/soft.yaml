# @package _global_
# The keys of SAC and of the algorithms that are configs of it.
defaults:
  - constrained_q
  - _self_

algo:
  _target_: rltrain.algorithms.sac.SAC
  temperature: 1.0  # the weight of entropy; if it is learned, its first value
  learn_temperature: true  # toward the target entropy
  target_entropy: null  # in the policy's range [-1, 1]; null: minus the number of actions
  entropy_share: 0.5  # the target for Discrete actions, as a share of a uniform choice's entropy
  min_log_std: -5.0  # the least log-deviation of the policy's Gaussian
  max_log_std: 2.0  # the largest
  pink_noise: false  # explore with noise that is smooth in time
