# @package _global_
defaults: [/preset/ppo/mujoco_playground-gpu, _self_]
