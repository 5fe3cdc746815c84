# @package _global_
# The keys of every algorithm with a replay.
defaults:
  - base
  - _self_

algo:
  buffer_size: 1_000_000  # steps over all envs
  buffer_on: auto  # device, host, or auto for the training device where it fits
  sampler: null  # which stored steps an update gets: {_target_: NAME, ...}; null: uniformly
  warmup_steps: 1_000  # uniformly random steps over all envs, before the first update
  data_share: 0.5  # of each batch that comes from `data`, if the run has any
  updates_per_step: 1.0  # for each step of the env vector; fractions work
  n_step: 1  # rewards summed before bootstrapping
  tau: 0.005  # how far a target network moves toward its original each time
  augment: false  # shift images at random: true for about 5% of their side, or so many pixels
  curiosity: false  # a bonus for what is new: true, its weight, or your own as {_target_: NAME, ...}

  prioritized: false  # replay steps with a large loss more often
  priorities:
    exponent: 0.3  # a step's priority is its loss to this power
    correction: {start: 0.4, end: 1.0}  # of the bias, by weights: 0 is none, and 1 all
  hindsight: false  # for a goal env: also learn each step toward goals that were achieved later
  goals:
    strategy: future  # future: after any step from this one on; final: after the episode's last
    share: 0.8  # of a batch's rows that get a new goal

  context_length: null  # with memory, the steps in a row that a batch takes; null: up to 16
  burn_in: 8  # with memory, the steps before those that it reads without a loss

steps: 200_000
env:
  num_envs: 1
network:
  hidden: [256, 256]
  activation: relu
  orthogonal: false
eval:
  every: 10_000
