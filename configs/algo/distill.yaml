# @package _global_
# Distillation by DAgger: a student acts, and learns what its teacher would have done.
defaults:
  - common/base
  - _self_

algo:
  name: distill
  _target_: rltrain.algorithms.distill.Distill
  rollout_steps: 32
  lr: {start: 3e-3, end: 0}
  buffer_size: 20_000  # the latest steps that are kept with their labels, rounded up to whole rounds
  reuse: 8.0  # how often a step is learned from, on average
  squash: true  # bound continuous actions with tanh, if all have bounds; false clips them
  augment: false  # shift images at random: true for about 5% of their side, or so many pixels
  context_length: null  # with memory, the steps that a gradient flows back through; null: up to 16
  normalize_obs: true
  optimizer:
    max_grad_norm: 1.0

steps: 100_000
network:
  activation: relu  # it fits a controller's thresholds better than tanh
eval:
  every: 20_000
