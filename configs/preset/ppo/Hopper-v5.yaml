# @package _global_
defaults: [/preset/ppo/mujoco]
