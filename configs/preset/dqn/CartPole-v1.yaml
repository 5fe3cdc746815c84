# @package _global_
# From the RL Baselines3 Zoo's settings, with a smaller network and n-step returns.
steps: 50_000  # longer runs forget how to balance
algo:
  lr: {start: 2.3e-3, end: 0.0}
  batch_size: 64
  buffer_size: 100_000
  rollout_steps: 256
  target_every: 256
  n_step: 3
  epsilon: {start: 1.0, end: 0.04, fraction: 0.08}
network:
  hidden: [128, 128]
eval:
  every: 5_000
