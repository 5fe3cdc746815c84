# @package _global_
# SAC whose critics learn quantiles, from a pooled target without its highest ones.
defaults:
  - common/soft
  - _self_

algo:
  name: tqc
  critic:
    quantiles: 25
    dropped: 2
    target_reduction: mean
    actor_reduction: mean
