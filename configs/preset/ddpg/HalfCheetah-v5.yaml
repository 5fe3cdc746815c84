# @package _global_
defaults: [/preset/td3/mujoco]
