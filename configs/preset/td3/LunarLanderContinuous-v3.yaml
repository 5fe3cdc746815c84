# @package _global_
# From the RL Baselines3 Zoo's settings, with a smaller network and n-step returns.
steps: 200_000
algo:
  lr: {start: 1e-3, end: 0.0}
  batch_size: 128
  tau: 0.01
  n_step: 3
  warmup_steps: 10_000
network:
  hidden: [128, 128]
eval:
  every: 50_000
