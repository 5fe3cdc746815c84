# @package _global_
defaults: [/preset/ppo/mujoco, _self_]
steps: 500_000
