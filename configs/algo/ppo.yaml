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

normalize_obs: true
normalize_reward: true
reward_clip: 10.0
optimizer:
  epsilon: 1e-5
  max_grad_norm: 0.5
