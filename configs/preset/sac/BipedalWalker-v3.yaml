# @package _global_
# The RL Baselines3 Zoo's settings, without gSDE.
defaults: [/preset/sac/classic, _self_]
steps: 500_000
algo:
  lr: 7.3e-4
  gamma: 0.98
  tau: 0.02
  buffer_size: 300_000
  warmup_steps: 10_000
  rollout_steps: 64
network:
  hidden: [400, 300]
eval:
  every: 50_000
