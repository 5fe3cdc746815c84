"""The text of `rltrain --help`, and that of each command."""

import ast
import importlib
import importlib.util
from typing import Any

COMMANDS = {
    "tune": "rltrain.cli.commands.sweep",
    "resume": "rltrain.cli.commands.resume",
    "eval": "rltrain.cli.commands.evaluate",
    "compare": "rltrain.cli.commands.compare",
    "match": "rltrain.cli.commands.match",
    "export": "rltrain.cli.commands.export",
    "record": "rltrain.cli.commands.record",
    "import": "rltrain.cli.commands.import_model",
    "ls": "rltrain.cli.commands.ls",
    "list": "rltrain.cli.commands.list_choices",
    "keys": "rltrain.cli.commands.keys",
    "check": "rltrain.cli.commands.check",
}


HELP = """\
rltrain: a fast reinforcement-learning trainer

Train
  rltrain algo=ppo env=CartPole-v1
  rltrain algo=sac env=Pendulum-v1 steps=1e5 algo.lr=1e-3 seed=3
  rltrain algo=ppo env=./maze.py:Maze env.kwargs.size=9 'network.hidden=[128,128]'
  rltrain algo=iql env=Hopper-v5 data=data/expert
  rltrain algo=distill env=Pendulum-v1 teacher=./pid.py:control
  rltrain my_experiment.yaml seed=3        a file of the same keys, such as a run's config.yaml
  rltrain -m algo=sac,td3 env=Pendulum-v1 seed=1,2,3 jobs=2 dir=runs/pendulum        a sweep

Commands, each with its own --help
  rltrain list                        the algorithms, envs and presets
  rltrain keys [algo=sac] [WORD]      each key, with its value and meaning
  rltrain check env=NAME              is this env fit to train on, and with what?
  rltrain tune env=NAME               search for good settings
  rltrain resume RUN_OR_SWEEP         go on after a stop, or for more steps
  rltrain ls [FOLDER]                 the runs and their states
  rltrain eval RUN_OR_POLICY...       score, film or watch a policy
  rltrain compare RUN_OR_SWEEP...     a table and learning curves
  rltrain match RUN_OR_POLICY...      play policies against each other
  rltrain export RUN_OR_POLICY        write an ONNX or torch.export file
  rltrain record RUN_OR_POLICY        write a policy's episodes as a data set
  rltrain import model.zip            convert a Stable-Baselines3 model

eval, match and record also take your own controller, as ./file.py:Name, or random.

Groups
  algo      ppo, sac, tqc, td3, ddpg, fast_td3, fast_sac, flash_sac, drq, dqn, rainbow
            and from data alone: bc, iql, td3_bc; and from a teacher: distill
  env       a Gymnasium id, module:Id, package.module:factory or ./file.py:Class
  network   auto, mlp, cnn, attention, rnn, gru, lstm
  device    auto, cpu, cuda, split (act on the CPU, learn on the GPU), mps
  preset    tuned settings, by default those for the algo and env; none turns them off

Common keys
  steps  seed  dir  resume=auto  time_limit=3h50m  env.num_envs  eval.every  eval.video
  init_from  log.to=[wandb,mlflow]

--cfg job prints a training command's config, and --config-dir DIR adds your own groups.
Ctrl-C saves the run and stops it."""


def help_of(module: str) -> str:
    """The `HELP` of a command's module. Importing that would make the user wait for torch."""
    spec: Any = importlib.util.find_spec(module)
    for statement in ast.parse(spec.loader.get_source(module) or "").body:
        match statement:
            case ast.Assign(targets=[ast.Name("HELP")], value=ast.Constant(str(text))):
                return text
    return importlib.import_module(module).HELP  # an install without sources
