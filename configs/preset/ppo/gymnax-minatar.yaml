# @package _global_
# PureJaxRL's rounds and batches, with a rate that suits MinAtar.
defaults: [/preset/ppo/classic, _self_]
steps: 2_000_000
env:
  num_envs: 64
algo:
  rollout_steps: 128
  batch_size: 1_024
  epochs: 4
  lr: {start: 5e-3, end: 0}
  entropy_weight: 0.01
  value_clip: 0.2
  normalize_obs: false
  normalize_reward: false
network:
  activation: relu
eval:
  every: 500_000
log:
  every: 100_000
