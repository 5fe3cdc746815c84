# @package _global_
# SAC on residual networks with batch normalisation, sized for a CPU. `paper` is sized for a GPU.
defaults:
  - common/soft
  - _self_

algo:
  name: flash_sac
  _target_: rltrain.algorithms.flash_sac.FlashSAC
  lr: {start: 1e-3, end: 5e-4}
  batch_size: 128
  warmup_steps: 10_000  # with fewer random steps, a run may settle on a poor gait for good
  actor_delay: 2
  tau: 0.01
  temperature: 0.01
  target_std: 0.15  # without a target_entropy, it is that of a Gaussian with this deviation
  min_log_std: -10.0
  noise_hold: 16  # the most steps for which exploration keeps one draw of noise
  critic:
    atoms: 101
    support: 5.0

steps: 100_000
network:
  hidden: [64]
  critic_hidden: [64, 64]
  orthogonal: true
