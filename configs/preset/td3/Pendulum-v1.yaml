# @package _global_
# From the RL Baselines3 Zoo's settings, with a smaller network and a shorter warm-up.
steps: 20_000
algo:
  gamma: 0.98
  batch_size: 128
  lr: {start: 2e-3, end: 2e-4}
  tau: 0.02
network:
  hidden: [64, 64]
eval:
  every: 5_000
