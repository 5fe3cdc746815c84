# @package _global_
# From the RL Baselines3 Zoo's settings, with a smaller batch and fewer steps.
steps: 10_000
algo:
  hindsight: true
  lr: 1e-3
  gamma: 0.95
  batch_size: 128
  normalize_obs: true
  critic:
    count: 1
network:
  hidden: [64, 64]
eval:
  every: 2_500
