# @package _global_
defaults: [/preset/sac/Pendulum-v1, _self_]
