# @package _global_
# Standing still keeps the limit too. A small first multiplier and an entropy bonus get past that.
defaults: [/preset/ppo/velocity, _self_]
steps: 1_500_000
algo:
  entropy_weight: {start: 0.015, end: 0.0, fraction: 0.6}
  constraint: {initial: 1.0, kp: 0.5, ki: 0.1}
