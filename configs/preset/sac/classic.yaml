# @package _global_
# SAC as Stable-Baselines3 sets it. The other presets start from here.
algo:
  lr: 3e-4
  batch_size: 256
  actor_delay: 1
  tau: 0.005
  temperature: 1.0
  normalize_obs: false
