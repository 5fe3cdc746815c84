# @package _global_
# Entropy keeps self-play from settling on a few openings, which random play would leave.
defaults: [/preset/ppo/classic, _self_]
steps: 300_000
env:
  num_envs: 64
  pool: {size: 10, every: 5_000, latest: 0.3}
network:
  hidden: [128, 128]
  activation: relu
algo:
  rollout_steps: 16
  batch_size: 256
  epochs: 4
  gamma: 1.0
  lr: {start: 2e-3, end: 0.0}
  entropy_weight: {start: 0.2, end: 0.05}
  normalize_obs: false
  normalize_reward: false
eval:
  episodes: 200
  final_episodes: 2_000
