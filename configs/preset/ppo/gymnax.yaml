# @package _global_
# The classic settings, with more envs: a step of 64 takes JAX little longer than a step of 8.
defaults: [/preset/ppo/classic, _self_]
env:
  num_envs: 64
algo:
  rollout_steps: 32
  batch_size: 256
eval:
  every: 200_000
log:
  every: 20_000
