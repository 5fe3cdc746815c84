# @package _global_
# From the RL Baselines3 Zoo's settings, with a falling learning rate and fewer steps.
defaults: [/preset/ppo/classic, _self_]
steps: 500_000
env:
  num_envs: 16
algo:
  epochs: 4
  gae_lambda: 0.94
  lr: {start: 5e-4, end: 0.0}
