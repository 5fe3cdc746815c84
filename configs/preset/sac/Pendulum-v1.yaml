# @package _global_
# From the RL Baselines3 Zoo's settings, with a smaller network.
defaults: [/preset/sac/classic, _self_]
steps: 20_000
algo:
  lr: 1e-3
  batch_size: 128
  tau: 0.01
network:
  hidden: [64, 64]
eval:
  every: 5_000
