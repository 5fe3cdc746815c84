# @package _global_
# Values that see too few steps ahead favour a lunge before a fall.
steps: 20_000
algo:
  gamma: 0.997
  n_step: 10
  advantage_weight: 0.5
network:
  hidden: [128, 128]
