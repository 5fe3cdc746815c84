# The keys that do not depend on a group's choice. Later wins: this file, the groups, the preset,
# the user's file, the command line.
defaults:
  - _self_
  - algo: ppo
  - env: none
  - network: auto
  - device: auto
  - optional preset: ${algo}/${env}
  - override hydra/launcher: processes
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

steps: 1_000_000  # env steps over all envs, rounded up to a whole round
seed: 0  # one seed gives one result on one machine
dir: null  # the run's folder (with -m, the sweep's); null makes a new one under runs/
resume: false  # auto continues what is in dir, or starts it
label: null  # the run's name in figures
init_from: null  # a run's folder or a policy file, whose networks and normalisers to start from
teacher: null  # whom algo=distill imitates: a controller such as ./pid.py:control, a run or a policy file
data: null  # episodes to learn from: a Minari data set's folder or id, or an .npz file
check_data: true  # false takes the data's flags as they stand, and refuses no data for being implausible
time_limit: null  # 90s or 3h50m, from the process's start: save and stop
jobs: null  # how many jobs of a sweep run at once; null is one, or a cluster launcher's own limit

env:
  num_envs: 8  # stepped together, on each rank
  kwargs: {}  # passed to the env
  nested_kwargs: merge  # a task or eval.env changes a mapping in kwargs key by key; or replace
  max_episode_steps: null  # null keeps the env's own time limit
  stagger: false  # cut the first episodes at random lengths, so that the envs do not time out together
  wrappers: []  # applied in order: a name such as ./file.py:Wrapper, or {_target_: NAME, ...}
  frame_stack: null  # how many of the latest frames an observation holds; null: 1, for Atari 4
  frame_padding: reset  # the frames before an episode: its first (reset), zero, or {KEY: [numbers]}
  action_scale: null  # the size of a useful continuous action, where the bounds are placeholders
  action_mask: auto  # auto, an observation or info key, or false
  workers: auto  # processes that step the envs; 0 for none; auto where they pay
  isolate: auto  # a process for each instance; auto where a trial shows that they share state
  force_trial: false  # try the env out even with isolate=false, for a notice if it shares state
  timeout: 10m  # an env that takes longer over a step has failed; null waits for ever
  restarts: 0  # how often in a run an env that raises, dies, hangs or gives NaN is made anew
  replay_actions: true  # resume in mid-episode by replaying it; false for envs with side effects
  replay_limit: 30_000  # steps; a longer episode is not replayed
  cost_key: cost  # the info key of a step's cost
  log_keys: []  # info keys to log for each episode: KEY, OUTER.INNER, KEY:sum, KEY:mean or KEY:max
  privileged: []  # keys of a Dict observation that only critics see
  max_items: 64  # the most items of a Sequence, or nodes and edges of a Graph
  sets: {}  # parts that you have padded, each with the key of its mask: {units: units_mask}
  action_of: null  # the set whose items a Discrete action chooses among
  tasks: []  # envs that one policy learns together: ids, or {id, kwargs, max_episode_steps}
  schedule: {}  # attributes to set before each episode: NAME: a number, or {start, end, fraction}
  workdir: null  # the folder that the env runs in; null becomes the one that the run starts in
  seed_bits: 31  # the size of the seeds that reset() gets: 31, or 32
  adapt_same_step: true  # false gives no adapter to a vector env that declares same-step resets
  running_normalizers: refuse  # wrappers such as NormalizeObservation: refuse, or allow
  central_critic: auto  # several agents: critics also see state(); auto where the env has one
  opponent: null  # several agents: null lets all learn; or self, random, a run, a policy file or a controller
  learners: []  # the agents or roles that learn beside an opponent; empty: each side in turn
  teams: []  # the sides of a game, such as [[player_0,player_2],[player_1,player_3]]; empty: its roles
  pool:
    size: 10  # env.opponent=self: how many past selves are kept
    every: 20_000  # steps between two of them
    latest: 0.5  # the share of episodes against the newest

network:
  hidden: [64, 64]  # the sizes of the actor's hidden layers
  critic_hidden: null  # null: the same as hidden, or none if PPO's layers are shared
  activation: tanh  # tanh, relu, elu, gelu or silu
  layer_norm: false  # after each hidden layer: true, false, or critic for the critics alone
  shared: auto  # PPO's critic builds on the actor's layers (auto: for a CNN); other critics on its CNN
  orthogonal: true  # orthogonal initialisation; false keeps torch's
  critic_reads: all  # all, or privileged for the env.privileged keys alone
  task_embedding: 32  # the size of each task's learned vector
  cnn_features: null  # the size of a CNN's output; null: 512, 128 for a small image, 50 as in drq
  cnn_layers: null  # a CNN's [channels, kernel, stride] for each layer; null suits the image's size
  item_features: 32  # the size of the code of a set's item, or under attention of a frame
  item_layers: null  # that encode those; null: 2, or for a graph 3 rounds of messages
  memory_size: 64  # the width of a recurrent layer
  memory_layers: 1  # stacked recurrent layers
  memory_projection: null  # the size of a linear layer behind the memory
  start_flag: false  # an extra input that is 1 at an episode's first step
  previous_action: false  # the action of the step before, as an extra input
  previous_reward: false  # the reward of the step before, as an extra input
  encoders: {}  # your own modules, by observation key: {_target_: ./file.py:Name, ...}
  actor_body: null  # your own module instead of the hidden layers: {_target_: NAME, ...}
  critic_body: null  # the same, for the critics

device:
  compile: auto  # auto compiles runs of 1,000 steps or more, where it can
  precision: fp32  # fp32, tf32, bf16, or auto for bf16 on a GPU that has it
  threads: auto  # auto: one for small updates, every core for large ones

eval:
  every: 50_000  # steps between evaluations; 0 for the final evaluation only
  episodes: 10  # of a periodic evaluation; 0 for no evaluation at all
  final_episodes: 100  # from other starts than the periodic ones
  deterministic: auto  # true, false, or auto: true unless there is a cost limit
  video: false  # film an episode at each evaluation, into videos/
  video_seconds: 60  # a video is cut at this length
  metric: return  # what chooses best.pt: return, success, cost, win, a key of env.log_keys, ...
  better: null  # higher or lower; null: higher, but for costs, violations and a game's losses
  stop_at: null  # finish once a periodic evaluation reaches this value of eval.metric
  length_cap: 30_000  # an evaluation episode is cut after this many steps
  env:
    num_envs: 20  # any env.* key under eval.env applies to evaluation alone

log:
  every: 2_000  # steps between rows of metrics
  to: []  # trackers beside TensorBoard: wandb, mlflow, or your own as {_target_: NAME, ...}
  project: null  # W&B's project, or MLflow's experiment; null: the tracker's variable, or rltrain
  tags: []  # words that the trackers show with the run

checkpoint:
  every: 5m  # between checkpoints: a duration, or a number of steps
  keep: 2  # the newest checkpoints that stay

# The run folder is ours, so Hydra makes none.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .
    subdir: .
  job:
    chdir: false
