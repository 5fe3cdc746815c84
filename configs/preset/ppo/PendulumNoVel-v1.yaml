# @package _global_
# For network=lstm or gru.
defaults: [/preset/ppo/classic, _self_]
steps: 300_000
algo:
  rollout_steps: 128
  batch_size: 128
  epochs: 6
  gamma: 0.95
  lr: {start: 1e-3, end: 0.0}
network:
  hidden: [64]
  activation: relu
eval:
  every: 100_000
