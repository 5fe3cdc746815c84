"""The commands that run sweeps: `rltrain -m`, `rltrain tune` and `rltrain resume SWEEP`."""

import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from rltrain.cli.hydra.composer import Composer, with_changes
from rltrain.cli.hydra.launcher import HydraLauncher
from rltrain.cli.hydra.overrides import for_hydra, nested_values, split
from rltrain.cli.hydra.sweep import SweptJobs, is_tune, read_sweep
from rltrain.config.options import Count, Options, parse
from rltrain.config.references import literal
from rltrain.errors import BadInput, import_extra
from rltrain.runs.folder import RunFolder
from rltrain.runs.stored_config import read_stored_config
from rltrain.sweeps.folder import SweepFolder, sweep_folder
from rltrain.sweeps.job import Job, named_apart
from rltrain.sweeps.migrations import unlisted_jobs
from rltrain.sweeps.processes import start_server
from rltrain.sweeps.runner import Limits, SweepRunner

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

_CHANGEABLE_IN_A_SEARCH = (*Limits.model_fields, "trials", "prune", "reruns", "rerun_seeds")


class GridOptions(Options):
    """The `hydra.sweeper` section of a grid."""

    max_batch_size: Count | Literal[-1] | None = None  # to Hydra, -1 means no limit too
    params: dict[str, Any] | None = None


def main(words: Sequence[str]) -> int:
    """Run the sweep that the whole command `words` asks for, and return the exit status."""
    # As in ranks.count, which would wait for torch: Slurm and others also set WORLD_SIZE.
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1":
        which = "rltrain tune" if is_tune(words) else "-m"
        raise BadInput(f"Every rank would run the whole sweep. Use {which} or torchrun, not both.")
    start_server()
    swept = read_sweep(words)
    if swept.kind != "OptunaSweeper":
        if is_tune(words):
            raise BadInput("rltrain tune always searches with Optuna. Remove hydra/sweeper.")
        return _run_grid(swept, words)
    import_extra("optuna", "optuna")
    from rltrain.cli.hydra.search import run_search

    return run_search(swept, words)


def _run_grid(swept: SweptJobs, words: Sequence[str]) -> int:
    """A run for each combination of values."""
    if swept.kind != "BasicSweeper":
        raise BadInput(f"{swept.kind} is not supported. Use hydra/sweeper=basic or optuna.")
    batch_size = parse(GridOptions, swept.sweeper_section(), "hydra.sweeper").max_batch_size
    jobs = named_apart([swept.job(point) for point in swept.keys.grid()])
    with sweep_folder(jobs, is_search=False) as folder:
        limits = Limits.of(jobs[0].values)
        launcher = HydraLauncher(swept.composer, swept.config, folder, limits.jobs)
        runner = SweepRunner(folder, words, launcher, limits)
        return runner.run(folder.as_listed(jobs), None if batch_size == -1 else batch_size)


def resume_sweep(
    folder: SweepFolder, words: Sequence[str], changes: Sequence[str], config_dir: str | None
) -> int:
    """Go on with the sweep in `folder`, with the `key=value` words in `changes`."""
    stored = folder.read()
    if search := stored.get("search"):
        return _resume_search(folder, search, changes)
    start_server()
    hydras = [word for word in changes if split(word)[0].startswith("hydra")]
    limiting = [word for word in changes if split(word)[0] in Limits.model_fields]
    of_jobs = [word for word in changes if word not in (*hydras, *limiting)]
    overrides = [for_hydra(word, sweeping=False) for word in of_jobs]
    if not (listed := folder.jobs() or unlisted_jobs(folder.path)):
        raise BadInput(f"{folder.shown} lists no job. Repeat the sweep's command.")
    jobs = [_changed(folder, job, overrides, config_dir) for job in listed.values()]

    composer, at_once = Composer(hydras, config_dir), None
    if "launcher" in stored and not any(split(word)[0] == "hydra/launcher" for word in hydras):
        # On the cluster again, not on its login node.
        hydras.insert(0, composer.add_launcher(stored["launcher"]))
        at_once = stored.get("at_once")
    limits = Limits.of({"jobs": at_once} | nested_values(limiting))
    launcher = HydraLauncher(composer, composer.compose(hydras), folder, limits.jobs)
    return SweepRunner(folder, words, launcher, limits).run(jobs, changes=of_jobs)


def _changed(folder: SweepFolder, job: Job, overrides: list[str], config_dir: str | None) -> Job:
    run = RunFolder(folder.shown / job.name)
    stored = read_stored_config(run) if run.holds_run() else None  # it may have been resumed since
    if not (stored or job.values):
        raise BadInput(f"{run.shown} has no config.yaml. Repeat the sweep's command.")
    values = with_changes(stored or job.values, overrides, config_dir)
    return replace(job, values=values | {"resume": "auto"}, overrides=overrides)


def _resume_search(folder: SweepFolder, search: dict[str, Any], changes: Sequence[str]) -> int:
    """New trials need the search's own command, and the files that it names."""
    for key, _ in map(split, changes):
        if key not in _CHANGEABLE_IN_A_SEARCH and not key.startswith("hydra"):
            raise BadInput(
                f"{key} cannot change in a search, whose trials have to be comparable. "
                "Leave it out, or start a new search in another dir."
            )
    replaced = ["time_limit=", "dir=", "resume="]
    if any(split(word)[0] == "hydra/launcher" for word in changes):
        replaced += ["hydra/launcher=", "hydra.launcher."]  # another launcher has other keys
    kept = [word for word in search["command"] if not word.lstrip("+").startswith(tuple(replaced))]
    origin = Path(search["directory"])
    origin = origin if origin.is_dir() else Path.cwd()
    path = folder.shown if origin == Path.cwd() else folder.path
    with chdir(origin):
        moved = f"dir={literal(str(path))}"
        return main([*kept, "time_limit=null", *changes, moved, "resume=auto"])
