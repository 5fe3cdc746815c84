# @package _global_
# For the MuJoCo tasks with a speed limit. Add algo.cost_limit=25.
steps: 1_000_000
env:
  num_envs: 16
algo:
  batch_size: 128
  gamma: 0.995  # with less, a lunge and a fall can pay as well as staying up
  lr: {start: 5e-4, end: 0.0}
  initial_log_std: -0.5
  # The multiplier has to be large, since one step changes little of a long episode's cost, and
  # slow, since that cost is only known several rounds later.
  constraint: {initial: 8.0, kp: 4.0, ki: 0.3}
eval:
  every: 250_000
log:
  every: 20_000
