# @package _global_
defaults:
  - common/base
  - _self_

algo:
  name: ppo  # in banners, tables and folder names
  _target_: rltrain.algorithms.ppo.PPO  # the algorithm's class, as module.Name or ./file.py:Name

  rollout_steps: 256
  batch_size: 64
  epochs: 10  # passes over each round
  gae_lambda: 0.95  # 0 trusts the critic, and 1 the rewards

  clip_range: 0.2  # of the probability ratio; a number or a schedule
  entropy_weight: 0.0  # a number or a schedule

  value_weight: 0.5  # of the squared value error
  normalize_advantage: true  # within each minibatch
  target_kl: null  # the actor's epochs end when the KL passes 1.5 times this
  kl_stops_critic: false  # the critic's epochs end then too

  # Continuous actions. The policy's range [-1, 1] is stretched over each bounded action.
  squash: false  # bound actions with tanh instead of clipping them
  initial_log_std: 0.0  # of the Gaussian, in the policy's range

  context_length: null  # with memory, the steps that a gradient flows back through; null: up to 16

  cost_limit: null  # the expected cost of an episode; a number makes the run constrained
  constraint:
    discounted: false  # the limit is on the discounted cost
    normalize_cost: true  # the cost critic learns costs divided by their returns' deviation
    window: 20  # the latest episodes, whose mean estimates the cost; at least a round's
    ema_rate: 0.0  # above 0, a moving average instead, in which each episode has this weight
    rule: pid  # how the multiplier moves: pid or gradient
    initial: 0.001  # the multiplier's first value
    max: 100.0  # the multiplier's largest value
    lr: 0.035  # gradient: Adam's rate
    relative: true  # pid: the error is counted in limits, not in the env's units
    kp: 3.0  # pid: the proportional gain
    ki: 0.5  # pid: the integral gain
    kd: 0.0  # pid: the derivative gain
    delay: 10  # pid: the updates over which the cost's rise is taken
    smoothing: 0.2  # pid: of the error and of the cost

  normalize_obs: true
  normalize_reward: true
  reward_clip: 10.0
  optimizer:
    epsilon: 1e-5
    max_grad_norm: 0.5
