# @package _global_
# For the MuJoCo tasks with a speed limit. Add algo.cost_limit=25.
steps: 1_000_000
env:
  num_envs: 16
algo:
  batch_size: 128
  lr: {start: 5e-4, end: 0.0}
  initial_log_std: -0.5
  # One step changes little of a long episode's cost, so the multiplier has to be large.
  constraint: {kp: 20.0, ki: 2.0, max: 1000.0, smoothing: 0.5}
eval:
  every: 250_000
log:
  every: 20_000
