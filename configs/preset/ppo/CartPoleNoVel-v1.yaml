# @package _global_
# For network=lstm or gru. The RL Baselines3 Zoo's settings, with fewer epochs and more steps.
steps: 200_000
algo:
  rollout_steps: 32
  batch_size: 256
  epochs: 10
  gamma: 0.98
  gae_lambda: 0.8
  lr: {start: 1e-3, end: 0.0}
network:
  hidden: [64]
  activation: relu
