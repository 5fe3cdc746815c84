# @package _global_
# The RL Baselines3 Zoo's shorter horizon. With little noise, the cheetah stays on its feet.
defaults: [/preset/ppo/mujoco, _self_]
algo:
  gamma: 0.98
  gae_lambda: 0.92
  initial_log_std: -1.0
