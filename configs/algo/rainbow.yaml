# @package _global_
# DQN with priorities, n-step returns, and a categorical, duelling and noisy head.
defaults:
  - dqn
  - _self_

algo:
  name: rainbow
  lr: 1e-3
  n_step: 3
  epsilon: 0.0
  prioritized: true
  priorities:
    exponent: 0.5
  head:
    atoms: 51
    duelling: true
    noise: 0.5
  optimizer:
    epsilon: 1.5e-4
