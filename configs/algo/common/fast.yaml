# @package _global_
# What FastTD3 and FastSAC share, sized for a CPU. Their `paper` presets are sized for a GPU.
algo:
  batch_size: 512
  lr: 1e-3
  warmup_steps: 10_000  # with fewer random steps, a run may settle on a poor gait for good
  normalize_obs: true
  critic:
    atoms: 101

steps: 500_000
env:
  num_envs: 16
network:
  hidden: [128, 64]
  critic_hidden: [128, 128]
device:
  precision: auto
eval:
  every: 100_000
log:
  every: 10_000
