# @package _global_
# The keys of every algorithm.
algo:
  rollout_steps: 1  # steps of each env between updates
  batch_size: 256  # steps in a minibatch
  gamma: 0.99  # the discount

  lr: 3e-4  # the learning rate: a number, or a schedule: {start: 3e-4, end: 0, fraction: 1.0}
  critic_lr: null  # the critics' learning rate; null: the same as lr
  overlap: false  # collect the next round during the update, with weights that are one round older
  actor_wait: 0  # steps in which only the critics learn; lr then fades in over as many again

  normalize_obs: false  # by their running mean and deviation
  obs_normalizer:
    center: true  # subtract the mean
    images: false  # normalise each pixel, instead of only scaling it; auto: of a small grid of bytes
    clip: 10.0  # in deviations; null for none
    ema_rate: 0.0  # above 0, a moving average in which each round has this weight
    freeze_after: null  # steps after which the statistics stay as they are

  normalize_reward: auto  # divide by the returns' deviation; auto: for tasks or a categorical critic
  reward_clip: null  # after normalising
  reward_scale: 1.0  # after normalising and clipping

  optimizer:
    epsilon: 1e-8  # added to Adam's divisor
    beta1: 0.9  # the decay of Adam's mean
    beta2: 0.999  # the decay of Adam's mean square
    weight_decay: 0.0  # decoupled
    max_grad_norm: null  # of the actor and of the critics, each
