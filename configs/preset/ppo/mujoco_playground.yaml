# @package _global_
# Playground's settings for its dm_control tasks, with fewer envs and smaller batches for a CPU.
defaults: [/preset/ppo/classic, _self_]
steps: 1_500_000
env:
  num_envs: 256
  stagger: true
algo:
  rollout_steps: 30
  batch_size: 960
  epochs: 8
  lr: {start: 1e-3, end: 0}
  gamma: 0.99
  initial_log_std: -0.5
  optimizer:
    max_grad_norm: 1.0
network:
  hidden: [64, 64]
  critic_hidden: [128, 128]
  activation: silu
eval:
  every: 500_000
log:
  every: 50_000
