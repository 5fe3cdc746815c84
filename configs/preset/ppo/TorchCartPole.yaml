# @package _global_
defaults: [/preset/ppo/CartPole-v1, _self_]
steps: 100_000
env:
  num_envs: 64
algo:
  epochs: 4
  lr: {start: 3e-3, end: 0.0}
