# @package _global_
# What an actor with critics of actions can be held by: an anchor, and a cost limit.
defaults:
  - actor_q
  - constraint
  - _self_

algo:
  anchor: false  # keep the actor near a slow copy of itself; init_from sets it for new critics
  anchoring:
    slack: 0.02  # about how far actions may stray from the copy's, in the policy's range [-1, 1]
    rate: 1e-4  # how far the copy moves toward the actor in each of the actor's updates
  constraint:  # lower gains, since a replay follows slowly
    normalize_cost: false
    window: 5
    kp: 0.3
    ki: 0.03
