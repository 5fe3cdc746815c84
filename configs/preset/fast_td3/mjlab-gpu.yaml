# @package _global_
defaults: [/preset/fast_td3/mujoco_playground-gpu, _self_]
env:
  kwargs:
    clip_actions: 1.0
