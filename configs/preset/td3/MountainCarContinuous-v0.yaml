# @package _global_
# The RL Baselines3 Zoo's noise (sigma 0.5, theta 0.15, dt 0.01), with a smaller network.
steps: 100_000
algo:
  batch_size: 128
  warmup_steps: 100
  normalize_obs: true
  n_step: 3
  noise: {kind: ou, std: 0.9, ou_pull: 0.0015}
network:
  hidden: [64, 64]
eval:
  every: 20_000
