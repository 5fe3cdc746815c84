# @package _global_
# DrQ-v2's published settings for its easy tasks, with frames of 84 x 84. They need a GPU.
# Its envs repeat each action twice, so these steps are a million frames.
steps: 500_000
algo:
  lr: 1e-4
  gamma: 0.99
  tau: 0.01
  batch_size: 256
  updates_per_step: 0.5
  warmup_steps: 2_000
  normalize_reward: false
  target_noise: {start: 1.0, end: 0.1, fraction: 0.2}
  noise:
    std: {start: 1.0, end: 0.1, fraction: 0.2}
network:
  cnn_layers: [[32, 3, 2], [32, 3, 1], [32, 3, 1], [32, 3, 1]]
  hidden: [1024, 1024]
eval:
  every: 50_000
