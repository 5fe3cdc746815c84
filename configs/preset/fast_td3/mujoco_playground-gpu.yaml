# @package _global_
defaults: [/preset/fast_td3/paper, _self_]
env:
  stagger: true
