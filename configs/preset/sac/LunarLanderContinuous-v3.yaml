# @package _global_
# A lander that has only crashed fears the ground, and settles for hovering. Clipped rewards, a long
# horizon and n-step returns make hovering cost more than a crash.
defaults: [/preset/sac/classic, _self_]
steps: 150_000
algo:
  lr: {start: 1e-3, end: 0.0}
  gamma: 0.995
  batch_size: 128
  tau: 0.02
  n_step: 5
  warmup_steps: 5_000
  temperature: 0.2
  normalize_obs: true
  normalize_reward: true
  reward_clip: 0.6
  reward_scale: 10.0
network:
  hidden: [64, 64]
eval:
  every: 25_000
