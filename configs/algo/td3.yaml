# @package _global_
# Twin delayed DDPG: off-policy, for continuous actions.
defaults:
  - common/constrained_q
  - _self_

algo:
  name: td3
  _target_: rltrain.algorithms.td3.TD3
  lr: 1e-3
  actor_delay: 2
  delay_targets: true  # targets move with the actor's updates; false for with every update
  target_actor: true  # false takes the next action from the actor itself
  target_noise: 0.2  # the deviation of the noise on that action; a number or a schedule
  target_noise_clip: 0.5  # that noise's largest size
  noise:  # exploration, in the policy's range [-1, 1]
    kind: gaussian  # gaussian, or ou for Ornstein-Uhlenbeck
    std: 0.1  # a number or a schedule; for ou, the deviation at which it settles
    min_std: null  # with one, each env and episode draws its own between this and std
    ou_pull: 0.15  # the share of ou noise that fades at each step
  critic:
    actor_reduction: mean
