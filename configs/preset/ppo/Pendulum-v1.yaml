# @package _global_
# The RL Baselines3 Zoo's settings rely on gSDE. Without it, their gamma of 0.9 is so
# short-sighted that some seeds trade balancing for spinning. With clipped actions instead of
# squashed ones, about one seed in five ends below -200.
steps: 300_000
algo:
  gamma: 0.97
  lr: {start: 1e-3, end: 0.0}
  squash: true
