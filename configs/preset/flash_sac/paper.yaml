# @package _global_
# FlashSAC's published settings for MuJoCo. They need a GPU.
steps: 1_000_000
algo:
  lr: {start: 3e-4, end: 2.25e-4}
  critic_lr: {start: 3e-4, end: 1.5e-4}
  batch_size: 512
network:
  hidden: [128, 128]
  critic_hidden: [256, 256]
eval:
  every: 50_000
