# @package _global_
# Isaac Lab's legged robots have the settings of mjlab's. It needs a GPU.
defaults: [/preset/ppo/mjlab-gpu, _self_]
steps: 147_456_000  # 1,500 rounds
eval:
  every: 30_000_000
