# The keys of every algorithm.
rollout_steps: 1  # steps of each env between updates
batch_size: 256  # steps in a minibatch
gamma: 0.99

lr: 3e-4  # a number, or a schedule: {start: 3e-4, end: 0, fraction: 1.0}
critic_lr: null  # null: the same as lr

normalize_obs: false
obs_normalizer:
  center: true  # subtract the mean
  images: false  # normalise each pixel too, instead of only scaling images
  clip: 10.0  # in deviations; null for none
  ema_rate: 0.0  # above 0, a moving average in which each round has this weight
  freeze_after: null  # steps

# Divide rewards by the deviation of the running discounted return.
normalize_reward: auto  # auto: with several tasks or a categorical critic
reward_clip: null  # after normalising
reward_scale: 1.0  # after normalising and clipping

optimizer:  # Adam
  epsilon: 1e-8
  beta1: 0.9
  beta2: 0.999
  weight_decay: 0.0  # decoupled
  max_grad_norm: null  # of the actor and of the critics, each
