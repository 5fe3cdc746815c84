# @package _global_
# The RL Baselines3 Zoo's settings, with a falling learning rate.
steps: 1_000_000
env:
  num_envs: 16
algo:
  rollout_steps: 16
  epochs: 4
  gae_lambda: 0.98
  lr: {start: 5e-4, end: 0.0}
eval:
  every: 100_000
log:
  every: 10_000
