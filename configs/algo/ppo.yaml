name: ppo
_target_: rltrain.algorithms.ppo.PPO

rollout_steps: 256  # steps of each env between updates
batch_size: 64  # steps in a minibatch
epochs: 10
gamma: 0.99
gae_lambda: 0.95

# Each of these is a number, or a schedule: {start: 3e-4, end: 0, fraction: 1.0}
lr: 3e-4
critic_lr: null  # null: the same as lr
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
obs_normalizer:
  center: true  # subtract the mean
  clip: 10.0  # in deviations; null for none
  ema_rate: 0.0  # above 0, a moving average in which each round has this weight
  freeze_after: null  # steps

normalize_reward: true  # divide by the deviation of the running discounted return
reward_clip: 10.0  # after normalising; null for none
reward_scale: 1.0  # after normalising and clipping

optimizer:  # Adam
  epsilon: 1e-5
  beta1: 0.9
  beta2: 0.999
  weight_decay: 0.0  # decoupled
  max_grad_norm: 0.5  # of the actor and of the critic, each; null for no clipping
