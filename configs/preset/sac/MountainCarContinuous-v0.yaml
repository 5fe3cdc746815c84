# @package _global_
# The RL Baselines3 Zoo's settings rely on gSDE. Here a long random warm-up finds the flag instead.
defaults: [/preset/sac/classic, _self_]
steps: 200_000
algo:
  lr: 1e-3
  gamma: 0.999
  batch_size: 128
  warmup_steps: 150_000
  normalize_obs: true
  n_step: 10
  tau: 0.01
  temperature: 0.1
  learn_temperature: false
network:
  hidden: [64, 64]
eval:
  every: 50_000
