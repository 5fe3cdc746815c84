# @package _global_
# Proximal policy optimisation: on-policy, for any action space.
defaults:
  - common/base
  - common/constraint
  - _self_

algo:
  name: ppo  # in banners, tables and folder names
  _target_: rltrain.algorithms.ppo.PPO  # the algorithm's class, as module.Name or ./file.py:Name

  rollout_steps: 128
  batch_size: 128
  lr: {start: 1e-3, end: 0.0}
  epochs: 8  # passes over each round
  gae_lambda: 0.95  # 0 trusts the critic, and 1 the rewards

  clip_range: 0.2  # of the probability ratio; a number or a schedule
  entropy_weight: {start: 0.01, end: 0.0}  # a number or a schedule

  value_weight: 0.5  # of the squared value error
  normalize_advantage: true  # within each minibatch
  advantage_floor: 0.05  # the least deviation that they are divided by, so that noise stays small
  target_kl: 0.03  # the actor's epochs end when the KL passes 1.5 times this
  kl_stops_critic: false  # the critic's epochs end then too
  adaptive_kl: null  # a target for the KL, such as 0.01, which the learning rates then follow
  value_clip: null  # how far a value may move in a round before its loss is clipped
  symmetry: null  # a function that mirrors observations and actions, as ./file.py:mirror
  curiosity: false  # a bonus for what is new: true, its weight, or your own as {_target_: NAME, ...}

  # Continuous actions. The policy's range [-1, 1] is stretched over each bounded action.
  squash: false  # bound actions with tanh instead of clipping them
  initial_log_std: -0.5  # of the Gaussian, in the policy's range
  pink_noise: false  # explore with noise that is smooth in time

  context_length: null  # with memory, the steps that a gradient flows back through; null: up to 16

  normalize_obs: true
  obs_normalizer:
    images: auto
  normalize_reward: true
  reward_clip: 10.0
  optimizer:
    epsilon: 1e-5
    max_grad_norm: 0.5

network:
  activation: relu
  layer_norm: true
