# @package _global_
# For every Atari game: the RL Baselines3 Zoo's settings, with larger steps that never fall to
# nothing. With theirs, a run of 500,000 steps stalls at its first local optimum.
defaults: [/preset/ppo/classic, _self_]
steps: 10_000_000
algo:
  rollout_steps: 128
  batch_size: 256
  epochs: 4
  lr: {start: 5e-4, end: 1e-4}
  clip_range: {start: 0.2, end: 0.1}
  entropy_weight: 0.01
  normalize_reward: false  # rewards are clipped
network:
  hidden: []
eval:
  every: 500_000
  deterministic: false  # a deterministic policy may never serve the ball
  env:
    num_envs: 10
log:
  every: 10_000
