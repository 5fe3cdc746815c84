# @package _global_
# DrQ-v2: TD3 from images, with random shifts and one encoder that the critics train.
# It is sized for a CPU and small frames. Its `paper` preset is sized for a GPU.
defaults:
  - td3
  - _self_

algo:
  name: drq
  augment: true
  normalize_reward: true  # the published tasks pay from 0 to 1; larger values saturate the actor
  lr: 5e-4
  gamma: 0.97
  batch_size: 64
  n_step: 3
  tau: 0.01
  rollout_steps: 2
  updates_per_step: 2.0
  actor_delay: 1
  target_actor: false
  target_noise_clip: 0.3
  noise:
    std: {start: 1.0, end: 0.1, fraction: 0.5}
  critic:
    actor_reduction: min

steps: 50_000
env:
  frame_stack: 3
network:
  shared: true
  cnn_layers: [[16, 3, 2], [16, 3, 2]]
  hidden: [128, 128]
  orthogonal: true
