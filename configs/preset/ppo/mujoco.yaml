# @package _global_
# The PPO paper's settings, with a falling rate and less noise at the start.
steps: 1_000_000
algo:
  lr: {start: 3e-4, end: 0.0}
  initial_log_std: -0.7
eval:
  every: 100_000
log:
  every: 10_000
