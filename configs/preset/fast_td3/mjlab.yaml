# @package _global_
# FastTD3 needs bounded actions, and takes ±1 on such tasks.
defaults: [/preset/fast_td3/mujoco_playground, _self_]
env:
  kwargs:
    clip_actions: 1.0
