# @package _global_
# Playground's settings for Brax's PPO on the Go1 robot.
defaults: [/preset/ppo/classic, _self_]
steps: 200_000_000
env:
  num_envs: 8192
  stagger: true
algo:
  rollout_steps: 20
  batch_size: 5_120
  epochs: 4
  gamma: 0.97
  entropy_weight: 0.01
  squash: true
  optimizer:
    max_grad_norm: 1.0
network:
  hidden: [512, 256, 128]
  activation: silu
eval:
  every: 20_000_000
  env:
    num_envs: 100
log:
  every: 500_000
