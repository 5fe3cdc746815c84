defaults:
  - common/base@_here_
  - _self_

name: ppo
_target_: rltrain.algorithms.ppo.PPO

rollout_steps: 256
batch_size: 64
epochs: 10
gae_lambda: 0.95

# Like a rate, each of these may be a schedule.
clip_range: 0.2
entropy_weight: 0.0

value_weight: 0.5
normalize_advantage: true  # within each minibatch
target_kl: null  # the actor's epochs end when the KL passes 1.5 times this
kl_stops_critic: false  # the critic's epochs end then too

# Continuous actions. The policy's range [-1, 1] is stretched over each bounded action.
squash: false  # bound actions with tanh instead of clipping them
initial_log_std: 0.0

# With memory: the steps that a gradient flows back through. null: 16, if the rollout has as many.
context_length: null

cost_limit: null  # the expected cost of an episode; a number makes the run constrained
constraint:
  discounted: false  # the limit is on the discounted cost
  normalize_cost: true  # the cost critic learns costs divided by their returns' deviation
  window: 20  # the latest episodes, whose mean estimates the cost; at least a round's
  ema_rate: 0.0  # above 0, a moving average instead, in which each episode has this weight
  rule: pid  # how the multiplier moves: pid or gradient
  initial: 0.001
  max: 100.0
  lr: 0.035  # gradient: Adam's rate
  relative: true  # pid: the error is a share of the cost or the limit, whichever is larger
  kp: 3.0  # pid: the gains
  ki: 0.5
  kd: 0.0
  delay: 10  # pid: the updates over which the cost's rise is taken
  smoothing: 0.2  # pid: of the error and of the cost

normalize_obs: true
normalize_reward: true
reward_clip: 10.0
optimizer:
  epsilon: 1e-5
  max_grad_norm: 0.5
