# @package _global_
# The RL Baselines3 Zoo's settings, except that advantages are not normalised. Once every episode is
# perfect they are only noise, and scaling that up lets the cart drift off the track.
defaults: [/preset/ppo/classic, _self_]
steps: 100_000
algo:
  rollout_steps: 32
  batch_size: 256
  epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  lr: {start: 1e-3, end: 0.0}
  clip_range: {start: 0.2, end: 0.0}
  normalize_advantage: false
  normalize_obs: false
  normalize_reward: false
eval:
  every: 20_000
  env:
    num_envs: 50
