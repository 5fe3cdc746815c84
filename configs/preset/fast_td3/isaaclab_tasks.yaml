# @package _global_
defaults: [/preset/fast_td3/mjlab-gpu, _self_]
