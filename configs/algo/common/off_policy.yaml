# @package _global_
# The keys of every algorithm with a replay.
defaults:
  - base
  - _self_

algo:
  buffer_size: 1_000_000  # steps over all envs
  buffer_on: auto  # device, host, or auto for the training device where it fits
  sampler: null  # which stored steps an update gets: {_target_: NAME, ...}; null: uniformly
  warmup_steps: 1_000  # uniformly random steps over all envs, before the first update
  updates_per_step: 1.0  # for each step of the env vector; fractions work
  n_step: 1  # rewards summed before bootstrapping
  tau: 0.005  # how far a target network moves toward its original each time

steps: 200_000
env:
  num_envs: 1
network:
  hidden: [256, 256]
  activation: relu
  orthogonal: false
eval:
  every: 10_000
