# @package _global_
defaults: [/preset/ppo/mujoco_playground, _self_]
