# @package _global_
# From the RL Baselines3 Zoo's settings. Without an entropy bonus, the policy settles on the first
# route that it finds, which from some starts has a swing too many.
defaults: [/preset/ppo/classic, _self_]
steps: 1_000_000
env:
  num_envs: 16
algo:
  rollout_steps: 64
  epochs: 4
  gae_lambda: 0.98
  entropy_weight: {start: 0.1, end: 0.0, fraction: 0.8}
  lr: {start: 1e-3, end: 0.0}
eval:
  every: 100_000
log:
  every: 10_000
