# @package _global_
# From the RL Baselines3 Zoo's settings, with a smaller network, n-step returns and more steps.
steps: 200_000
algo:
  lr: {start: 6.3e-4, end: 0.0}
  buffer_size: 100_000
  n_step: 3
  epsilon: {start: 1.0, end: 0.05, fraction: 0.12}
network:
  hidden: [128, 128]
eval:
  every: 50_000
