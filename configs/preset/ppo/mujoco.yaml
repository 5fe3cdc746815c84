# @package _global_
# From the PPO paper's settings, with a falling rate, less noise at the start, and a horizon long
# enough that falling over never pays.
defaults: [/preset/ppo/classic, _self_]
steps: 1_000_000
env:
  num_envs: 16
algo:
  batch_size: 128
  gamma: 0.995
  lr: {start: 5e-4, end: 0.0}
  initial_log_std: -0.5
eval:
  every: 100_000
log:
  every: 10_000
