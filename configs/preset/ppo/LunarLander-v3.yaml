# @package _global_
# The RL Baselines3 Zoo's settings, with normalisers, shorter rounds and a falling learning rate.
defaults: [/preset/ppo/classic, _self_]
steps: 1_000_000
env:
  num_envs: 16
algo:
  epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  entropy_weight: 0.01
  lr: {start: 5e-4, end: 0.0}
eval:
  every: 100_000
log:
  every: 10_000
