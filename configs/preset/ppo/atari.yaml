# @package _global_
# For every Atari game: the RL Baselines3 Zoo's settings.
steps: 10_000_000
algo:
  rollout_steps: 128
  batch_size: 256
  epochs: 4
  lr: {start: 2.5e-4, end: 0.0}
  clip_range: {start: 0.1, end: 0.0}
  entropy_weight: 0.01
  normalize_reward: false  # rewards are clipped
network:
  hidden: []
eval:
  every: 500_000
  deterministic: false  # a deterministic policy may never serve the ball
  env:
    num_envs: 10
log:
  every: 10_000
