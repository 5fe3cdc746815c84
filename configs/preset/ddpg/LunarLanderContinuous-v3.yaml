# @package _global_
defaults: [/preset/td3/LunarLanderContinuous-v3]
