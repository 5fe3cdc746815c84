# @package _global_
defaults: [/preset/ppo/classic, _self_]
steps: 600_000
env:
  num_envs: 128
network:
  hidden: [256, 256]
  activation: relu
algo:
  rollout_steps: 16
  batch_size: 512
  epochs: 3
  gamma: 0.97
  gae_lambda: 0.8
  lr: {start: 1e-3, end: 0.0}
  entropy_weight: 0.05
  normalize_obs: false
  normalize_reward: false
eval:
  episodes: 200
  final_episodes: 1_000
