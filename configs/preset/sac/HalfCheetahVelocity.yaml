# @package _global_
# Add algo.cost_limit=25.
defaults: [/preset/sac/classic, _self_]
steps: 200_000
algo:
  lr: {start: 1e-3, end: 0.0}
  gamma: 0.98
  batch_size: 128
  rollout_steps: 4
  updates_per_step: 0.5
  tau: 0.02
  temperature: 0.2
  normalize_obs: true
  # The multiplier moves only once in an episode of 1,000 steps, so it starts near where it ends.
  constraint: {initial: 2.5, ki: 0.02}
network:
  hidden: [64, 64]
eval:
  every: 50_000
