# @package _global_
defaults: [/preset/sac/mujoco]
