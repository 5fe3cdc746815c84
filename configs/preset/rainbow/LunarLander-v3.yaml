# @package _global_
# A long horizon and n-step returns keep the lander from settling for hovering.
steps: 100_000
algo:
  lr: {start: 1e-3, end: 0.0}
  gamma: 0.995
  batch_size: 64
  rollout_steps: 8
  n_step: 5
  head:
    support: 4.0  # the normalised returns stay within this, so the atoms can lie closer
network:
  hidden: [128, 128]
