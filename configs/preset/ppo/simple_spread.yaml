# @package _global_
# Its reward is dense and its episodes last 25 steps, so a short horizon learns fastest.
defaults: [/preset/ppo/classic, _self_]
steps: 300_000
env:
  num_envs: 32
network:
  hidden: [128, 128]
algo:
  rollout_steps: 25
  batch_size: 300
  epochs: 5
  gamma: 0.9
  gae_lambda: 0.8
  lr: {start: 1e-3, end: 0.0}
  entropy_weight: 0.01
eval:
  every: 100_000
  episodes: 40
