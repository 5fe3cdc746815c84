# @package _global_
# The RL Baselines3 Zoo's settings.
steps: 1_000_000
algo:
  warmup_steps: 10_000
eval:
  every: 50_000
