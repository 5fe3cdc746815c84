# @package _global_
# For network=lstm or gru. From the RL Baselines3 Zoo's settings. With their short horizon and no
# entropy bonus, some seeds let the cart drift off the track.
defaults: [/preset/ppo/classic, _self_]
steps: 200_000
algo:
  rollout_steps: 32
  batch_size: 256
  epochs: 6
  gae_lambda: 0.9
  entropy_weight: 0.01
  lr: {start: 1e-3, end: 0.0}
network:
  hidden: [64]
  activation: relu
