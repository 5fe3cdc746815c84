# @package _global_
# mjlab's settings for rsl_rl on its velocity tasks, which legged-robot users know from elsewhere too.
defaults: [/preset/ppo/classic, _self_]
steps: 983_040_000  # 10,000 rounds
env:
  num_envs: 4096
  stagger: true
algo:
  rollout_steps: 24
  batch_size: 24_576  # four minibatches
  epochs: 5
  lr: 1e-3
  adaptive_kl: 0.01
  value_clip: 0.2
  value_weight: 1.0
  entropy_weight: 0.01
  normalize_reward: false
  optimizer:
    epsilon: 1e-8
    max_grad_norm: 1.0
network:
  hidden: [512, 256, 128]
  activation: elu
  orthogonal: false
eval:
  every: 50_000_000
  episodes: 100
  env:
    num_envs: 100
log:
  every: 500_000
