# @package _global_
# The rounds, batches and discount of ManiSkill's own PPO on PickCube.
defaults: [/preset/ppo/classic, _self_]
steps: 50_000_000
env:
  num_envs: 4096
algo:
  rollout_steps: 4
  batch_size: 512
  epochs: 8
  gamma: 0.8
  gae_lambda: 0.9
  target_kl: 0.07
  initial_log_std: -0.5
network:
  hidden: [256, 256, 256]
eval:
  every: 2_000_000
log:
  every: 200_000
