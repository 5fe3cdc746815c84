# @package _global_
# For the MuJoCo tasks with a speed limit. Add algo.cost_limit=25.
steps: 3_000_000
env:
  num_envs: 16
algo:
  rollout_steps: 512
  batch_size: 256
  lr: {start: 3e-4, end: 0.0}
  initial_log_std: -1.0
eval:
  every: 500_000
log:
  every: 20_000
