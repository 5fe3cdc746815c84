# @package _global_
# PPO as Stable-Baselines3 and CleanRL set it. Most other presets start from here.
algo:
  rollout_steps: 256
  batch_size: 64
  lr: 3e-4
  epochs: 10
  entropy_weight: 0.0
  advantage_floor: 0.0
  target_kl: null
  initial_log_std: 0.0
  obs_normalizer:
    images: false
network:
  activation: tanh
  layer_norm: false
