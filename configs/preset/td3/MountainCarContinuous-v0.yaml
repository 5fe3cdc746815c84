# @package _global_
# The noise turns about as fast as the car swings, and alone reaches the goal in nine episodes of
# ten. The RL Baselines3 Zoo's is slower and does in one of fourteen, too few for some seeds.
steps: 60_000
algo:
  batch_size: 128
  warmup_steps: 100
  normalize_obs: true
  n_step: 3
  noise: {kind: ou, std: 1.0, ou_pull: 0.03}
network:
  hidden: [64, 64]
eval:
  every: 20_000
