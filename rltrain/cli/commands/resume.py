"""`rltrain resume RUN_OR_SWEEP [KEY=VALUE...]`."""

from collections.abc import Sequence
from pathlib import Path

from rltrain.cli.arguments import read_flags
from rltrain.cli.hydra.composer import with_changes
from rltrain.cli.hydra.overrides import for_hydra, split
from rltrain.config.changes import NOT_FOR_RESUME
from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder
from rltrain.runs.stored_config import read_stored_config
from rltrain.sweeps.folder import SweepFolder

HELP = """\
rltrain resume RUN_OR_SWEEP [KEY=VALUE...]

Goes on from the last checkpoint, after a stop, a kill or a failure. Of a sweep or a search, it
runs the jobs that have not finished.

  rltrain resume runs/pendulum
  rltrain resume runs/pendulum steps=2e6

  steps=N            trains on to this total
  KEY=VALUE          changes another key, if a run that has started can take that
  log.to=[wandb]     sends the run to a tracker, even if it has finished
  jobs=N             for a sweep, how many jobs run at once
  trials=N           for a search, the new total
  --config-dir DIR   where your own groups are

For a job that may be requeued, add dir=FOLDER resume=auto to its training command instead."""


def main(words: Sequence[str]) -> int:
    flags = read_flags(words, config_dir=True)
    if not flags.words:
        raise BadInput("Name the run's or the sweep's folder: rltrain resume RUN [steps=2e6]")
    path = Path(flags.words[0]).expanduser()
    folder, sweep = RunFolder(path), SweepFolder(path)
    if not (folder.holds_run() or sweep.holds_sweep()):
        if path.is_file():
            from rltrain.policy.sb3.archive import point_to_import  # waits for torch

            point_to_import(path)
        raise BadInput(
            f"{path} holds no run or sweep. Give the folder that has its run.json or sweep.json."
        )
    overrides = [for_hydra(word, sweeping=False) for word in flags.words[1:]]
    for key, _ in map(split, overrides):
        if key in NOT_FOR_RESUME:
            raise BadInput(f"{key} cannot change in a run that has started. Leave it out.")
    if not folder.holds_run():
        from rltrain.cli.commands.sweep import resume_sweep

        return resume_sweep(sweep, words, flags.words[1:], flags.config_dir)

    if (stored := read_stored_config(folder)) is None:
        raise BadInput(
            f"{path} has no config.yaml. Restore it, or repeat the run's command with resume=auto."
        )
    values = with_changes(stored, overrides, flags.config_dir)
    values |= {"dir": str(folder.shown), "resume": "auto"}
    from rltrain.cli.jobs import make_request, run_alone  # waits for torch

    return run_alone(make_request(values, words, overrides))
