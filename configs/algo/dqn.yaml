# @package _global_
# Deep Q-learning: off-policy, for discrete actions.
defaults:
  - common/off_policy
  - _self_

algo:
  name: dqn
  _target_: rltrain.algorithms.dqn.DQN
  lr: 5e-4
  batch_size: 128
  rollout_steps: 4
  updates_per_step: 0.5
  epsilon: {start: 1.0, end: 0.05, fraction: 0.15}  # the chance of a random action
  target_every: 250  # steps over all envs between moves of the target network
  tau: 1.0
  double_q: true  # the online network picks the next action, and the target values it
  loss: huber  # huber or squared
  head:
    atoms: null  # a count makes the values categorical
    support: 10.0  # the atoms span plus and minus this, in normalised rewards
    quantiles: null  # a count makes the network learn quantiles
    duelling: false  # an action's value is the state's value plus an advantage
    noise: 0.0  # above 0, the last layer's weights have learned noise, which starts at this scale
  cost_limit: null  # DQN cannot keep one
  optimizer:
    max_grad_norm: 10.0
