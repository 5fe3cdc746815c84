# @package _global_
# The RL Baselines3 Zoo's settings.
defaults: [/preset/sac/classic, _self_]
steps: 1_000_000
algo:
  warmup_steps: 10_000
eval:
  every: 50_000
