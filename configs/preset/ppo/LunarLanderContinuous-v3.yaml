# @package _global_
defaults: [/preset/ppo/LunarLander-v3]
