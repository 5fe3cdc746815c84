# @package _global_
# From the RL Baselines3 Zoo's settings, with plain Gaussian exploration and more steps.
steps: 300_000
env:
  num_envs: 4
algo:
  rollout_steps: 1024
  gamma: 0.95
  lr: {start: 1e-3, end: 0.0}
  initial_log_std: -0.5
