# @package _global_
defaults: [/preset/td3/MountainCarContinuous-v0]
