# @package _global_
# A cost limit for an actor with critics of actions, whose replay makes it follow slowly.
defaults:
  - actor_q
  - constraint
  - _self_

algo:
  constraint:
    normalize_cost: false
    window: 5
    kp: 0.3
    ki: 0.03
