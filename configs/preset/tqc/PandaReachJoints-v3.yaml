# @package _global_
defaults: [/preset/tqc/PandaReach-v3, _self_]
steps: 7_500
eval:
  env:
    num_envs: 2  # each is slow to start
