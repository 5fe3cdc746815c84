"""`rltrain tune`: a search for good settings."""

from collections.abc import Sequence

HELP = """\
rltrain tune [FILE.yaml] KEY=VALUE... [KEY=RANGE...]

Searches for good settings, and gives up poor trials early. Then it runs the best few and the
untuned default on fresh seeds, and leaves best.yaml, trials.csv and search.png.

  rltrain tune algo=ppo env=./maze.py:Maze steps=1e5 jobs=2 dir=runs/search
  rltrain tune env=CartPole-v1 'algo.lr=tag(log,interval(1e-4,1e-2))' network.activation=tanh,relu
  rltrain resume runs/search [trials=60]

  KEY=VALUE       any key of a training command, which then stays fixed
  KEY=RANGE       a,b,c or interval(0,1) or int(interval(2,20)) or tag(log,interval(1e-4,1e-2));
                  without any, it searches the ranges that are shipped for the algorithm
  trials=40       how many settings it tries
  jobs=1          how many run at once; with hydra/launcher=, how many workers it submits
  seed=1,2,3      a trial's score is the mean over these
  metric=return   success, cost, a key of env.log_keys, or a column of metrics.csv
  better=lower    or higher; by default higher, but for costs
  prune=true      false runs every trial to its end
  reruns=3        how many of the best trials run again, beside the default; 0 for none
  rerun_seeds=5   on how many fresh seeds

It needs the extra: pip install ".[optuna]\""""


def main(words: Sequence[str]) -> int:
    """Search as the words say, and return the exit status."""
    from rltrain.cli.commands.sweep import run_sweep  # the help should not wait for Hydra

    return run_sweep(words)
