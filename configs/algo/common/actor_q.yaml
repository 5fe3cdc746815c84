# @package _global_
# The keys of every algorithm with an actor and critics of actions.
defaults:
  - off_policy
  - _self_

algo:
  actor_delay: 1  # critic updates for each of the actor's
  critic:
    count: 2  # members of the ensemble
    sharing: none  # none, first_layer, or trunk for one body with a linear head each
    atoms: null  # a count makes the critics categorical
    support: 10.0  # the atoms span plus and minus this, in normalised rewards
    quantiles: null  # a count makes the critics learn quantiles
    dropped: 0  # of each critic's quantiles, how many of the highest a target leaves out
    loss: squared  # squared or huber, for scalar critics
    target_reduction: min  # min, mean, subset_min, or none for each critic's own target
    actor_reduction: min  # min, mean or subset_min
    subset_size: 2  # of subset_min's random subset
