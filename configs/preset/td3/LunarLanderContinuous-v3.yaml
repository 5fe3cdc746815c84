# @package _global_
# The lander tends to settle for hovering. A long horizon makes that costly, correlated noise
# brings it down, and episodes with little noise let it come to rest. Training episodes are cut
# short, so that hovering does not fill the replay; evaluation keeps the env's own limit.
steps: 200_000
env:
  max_episode_steps: 500
algo:
  lr: {start: 1e-3, end: 1e-4}
  gamma: 0.995
  batch_size: 128
  tau: 0.01
  n_step: 5
  warmup_steps: 5_000
  normalize_obs: true
  noise: {kind: ou, ou_pull: 0.1, std: 0.5, min_std: 0.05}
network:
  hidden: [64, 64]
eval:
  every: 50_000
  env:
    max_episode_steps: 1_000
