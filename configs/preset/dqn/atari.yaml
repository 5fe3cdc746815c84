# @package _global_
# For every Atari game: the RL Baselines3 Zoo's settings.
steps: 10_000_000
algo:
  lr: 1e-4
  batch_size: 32
  buffer_size: 100_000
  warmup_steps: 100_000
  updates_per_step: 0.25
  target_every: 1_000
  epsilon: {start: 1.0, end: 0.01, fraction: 0.1}
network:
  hidden: []
eval:
  every: 500_000
  deterministic: false  # a deterministic policy may never serve the ball
  env:
    num_envs: 10
log:
  every: 10_000
