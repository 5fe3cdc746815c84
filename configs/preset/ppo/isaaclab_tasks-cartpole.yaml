# @package _global_
# Isaac Lab's settings for rsl_rl on its cartpole.
defaults: [/preset/ppo/isaaclab_tasks, _self_]
steps: 9_830_400  # 150 rounds
algo:
  rollout_steps: 16
  batch_size: 16_384
  entropy_weight: 0.005
  normalize_obs: false
network:
  hidden: [32, 32]
eval:
  every: 5_000_000
