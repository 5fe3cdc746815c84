# @package _global_
# The RL Baselines3 Zoo's settings.
steps: 1_000_000
algo:
  gamma: 0.98
  buffer_size: 200_000
  warmup_steps: 10_000
network:
  hidden: [400, 300]
eval:
  every: 50_000
