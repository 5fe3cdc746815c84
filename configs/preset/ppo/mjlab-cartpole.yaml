# @package _global_
# mjlab's settings for its two cartpole tasks, with few enough envs and rounds for a CPU.
defaults: [/preset/ppo/mjlab, _self_]
steps: 819_200  # 100 rounds
env:
  num_envs: 256
algo:
  rollout_steps: 32
  batch_size: 2_048
  normalize_obs: false
network:
  hidden: [64, 64]
