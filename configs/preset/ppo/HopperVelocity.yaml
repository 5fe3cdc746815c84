# @package _global_
defaults: [/preset/ppo/velocity, _self_]
steps: 500_000
