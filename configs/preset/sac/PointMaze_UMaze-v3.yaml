# @package _global_
steps: 15_000
algo:
  hindsight: true
  lr: 1e-3
  gamma: 0.98
  batch_size: 128
  rollout_steps: 4
  updates_per_step: 0.5
  n_step: 3
  tau: 0.02
  temperature: 0.01
  normalize_obs: true
env:
  kwargs:
    continuing_task: false  # an episode ends at its goal, so that its last step tells its success
network:
  hidden: [64, 64]
eval:
  every: 5_000
