# @package _global_
# A lander that has only crashed fears the ground, and settles for hovering. Clipped rewards and a
# long horizon make hovering cost more than a crash. Slow noise, too strong for the policy to
# resist, brings it down, and episodes with little noise let it come to rest. Training episodes are
# cut short, so that hovering does not fill the replay; evaluation keeps the env's own limit.
steps: 150_000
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
  normalize_reward: true
  reward_clip: 0.3
  reward_scale: 10.0
  noise: {kind: ou, ou_pull: 0.04, std: 1.2, min_std: 0.05}
network:
  hidden: [64, 64]
eval:
  every: 50_000
  env:
    max_episode_steps: 1_000
