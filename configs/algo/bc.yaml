# @package _global_
# Behaviour cloning: imitates the actions of a data set.
defaults:
  - common/base
  - common/offline
  - _self_

algo:
  name: bc
  _target_: rltrain.algorithms.bc.BC
  lr: {start: 1e-3, end: 0}
  held_out: 0.1  # the share of the episodes that only measure train/held_out_loss
  augment: false  # shift images at random: true for about 5% of their side, or so many pixels
  context_length: null  # with memory, the steps that a gradient flows back through; null: up to 16

steps: 20_000
eval:
  every: 5_000
