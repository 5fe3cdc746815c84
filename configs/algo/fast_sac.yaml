# @package _global_
# SAC with many envs, large batches, LayerNorm, and categorical critics without a minimum.
defaults:
  - common/soft
  - common/fast
  - _self_

algo:
  name: fast_sac
  gamma: 0.97
  updates_per_step: 4.0
  actor_delay: 4
  tau: 0.125
  temperature: 0.001
  target_entropy: 0.0
  max_log_std: 0.0
  critic:
    support: 20.0
    target_reduction: none
    actor_reduction: mean
  optimizer:
    beta2: 0.95
    weight_decay: 0.001

network:
  activation: silu
  layer_norm: true
