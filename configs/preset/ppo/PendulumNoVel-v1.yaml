# @package _global_
# For network=lstm or gru. It starts from the defaults, since with the classic settings about one
# seed in four learns to spin instead of balancing.
steps: 300_000
algo:
  epochs: 6
  gamma: 0.97
network:
  hidden: [64]
eval:
  every: 100_000
