# @package _global_
# Steps of this env cost next to nothing, so it takes many and learns from each only a few times.
defaults: [/preset/ppo/classic, _self_]
steps: 200_000
env:
  num_envs: 128
algo:
  rollout_steps: 32
  batch_size: 256
  epochs: 4
  lr: {start: 5e-3, end: 0.0}
  clip_range: {start: 0.2, end: 0.0}
  normalize_obs: false
network:
  hidden: [32, 32]
eval:
  every: 0
  env:
    num_envs: 100
log:
  every: 20_000
