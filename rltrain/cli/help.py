"""The text of `rltrain --help`."""

HELP = """\
rltrain: a fast reinforcement-learning trainer

Train
  rltrain check env=./maze.py:Maze         is this env fit to train on, and with what?
  rltrain algo=ppo env=CartPole-v1
  rltrain algo=sac env=Pendulum-v1 steps=1e5 algo.lr=1e-3 seed=3
  rltrain algo=ppo env=./maze.py:Maze env.kwargs.size=9 'network.hidden=[128,128]'
  rltrain my_experiment.yaml seed=3        a file of the same keys, such as a run's config.yaml
  rltrain -m algo=sac,td3 env=Pendulum-v1 seed=1,2,3 jobs=2 dir=runs/pendulum        a sweep

Use a run
  rltrain resume RUN_OR_SWEEP [steps=2e6]
  rltrain eval RUN_OR_POLICY [checkpoint=best] [episodes=100] [video=true] [render=true] [--json]
  rltrain compare RUN_OR_SWEEP... [metric=return|success|cost|LOG_KEY] [curve=train] [out=FOLDER]
  rltrain export RUN_OR_POLICY [checkpoint=best] [format=onnx|pt2] [out=FILE]
  rltrain record RUN_OR_POLICY out=data/expert [episodes=100] [deterministic=false] [seed=0]
  rltrain ls [FOLDER] [--json]

Bring your own
  rltrain algo=iql env=Hopper-v5 data=data/expert               with sac, it goes on online too
  rltrain import model.zip env=CartPole-v1 out=policy.pt        a Stable-Baselines3 model

Groups
  algo      ppo, sac, tqc, td3, ddpg, fast_td3, fast_sac, flash_sac, dqn, rainbow
            and from data alone: bc, iql, td3_bc
  env       a Gymnasium id, module:Id, package.module:factory or ./file.py:Class
  network   auto, mlp, cnn, rnn, gru, lstm
  device    auto, cpu, cuda, split (act on the CPU, learn on the GPU), mps
  preset    tuned settings, by default those for the algo and env; none turns them off

Common keys
  steps  seed  dir  resume=auto  time_limit=3h50m  env.num_envs  eval.every  eval.video  init_from

Add --cfg job to a training command to see every key, and --config-dir DIR to use your own groups.
Ctrl-C saves the run and stops it."""
