# @package _global_
# TD3 with many envs, large batches, categorical critics and a noise scale for each env.
defaults:
  - td3
  - common/fast
  - _self_

algo:
  name: fast_td3
  updates_per_step: 2.0
  tau: 0.1
  delay_targets: false
  target_actor: false
  target_noise: 0.001
  noise:
    std: 0.4
    min_std: 0.001
  critic:
    actor_reduction: min
  optimizer:
    weight_decay: 0.1
