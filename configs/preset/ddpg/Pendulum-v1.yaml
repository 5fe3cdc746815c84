# @package _global_
defaults: [/preset/td3/Pendulum-v1]
