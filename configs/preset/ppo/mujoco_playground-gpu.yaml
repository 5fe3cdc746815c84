# @package _global_
# Playground's settings for Brax's PPO on its dm_control tasks. The networks are those for a CPU.
defaults: [/preset/ppo/mujoco_playground, _self_]
steps: 60_000_000
env:
  num_envs: 2048
algo:
  rollout_steps: 480  # Brax joins 16 unrolls of 30 steps
  batch_size: 30_720
  epochs: 16
  lr: 1e-3
  gamma: 0.995
  entropy_weight: 0.01
  squash: true
eval:
  every: 6_000_000
  env:
    num_envs: 100
log:
  every: 500_000
