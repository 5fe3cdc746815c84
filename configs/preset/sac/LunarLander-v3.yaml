# @package _global_
# With two scalar critics the lander settles for hovering. One categorical critic lands.
defaults: [/preset/sac/classic, _self_]
steps: 150_000
algo:
  lr: {start: 1e-3, end: 0.0}
  gamma: 0.995
  batch_size: 64
  rollout_steps: 8
  updates_per_step: 0.5
  tau: 0.02
  n_step: 5
  warmup_steps: 5_000
  temperature: 0.002  # small, since a categorical critic's rewards are normalised
  learn_temperature: false
  critic:
    count: 1
    atoms: 51
    support: 4.0
network:
  hidden: [128, 128]
eval:
  every: 25_000
