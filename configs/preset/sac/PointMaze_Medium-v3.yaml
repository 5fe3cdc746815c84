# @package _global_
defaults: [/preset/sac/classic, _self_]
steps: 200_000
algo:
  hindsight: true
  lr: {start: 2e-3, end: 0.0}
  gamma: 0.99
  batch_size: 128
  rollout_steps: 16
  updates_per_step: 0.25
  n_step: 10
  tau: 0.02
  temperature: 0.01
  normalize_obs: true
env:
  kwargs:
    continuing_task: false  # an episode ends at its goal, so that its last step tells its success
network:
  hidden: [64, 64]
eval:
  every: 50_000
