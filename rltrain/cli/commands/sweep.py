"""The commands that run sweeps: `rltrain -m`, `rltrain tune` and `rltrain resume SWEEP`."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltrain.cli.hydra.composer import Composer, with_changes
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.launcher import HydraLauncher, make_sweeper
from rltrain.cli.hydra.overrides import for_hydra, nested_values, split
from rltrain.cli.hydra.sweep import SweptJobs, is_tune, read_sweep
from rltrain.config.references import literal
from rltrain.config.versions import upgraded
from rltrain.errors import BadInput, import_extra
from rltrain.runs.folder import RunFolder
from rltrain.runs.stored_config import read_stored_config
from rltrain.sweeps.folder import SweepFolder, folder_of
from rltrain.sweeps.job import SHARED_KEYS, Job, with_digest
from rltrain.sweeps.processes import start_server
from rltrain.sweeps.runner import Execution, Limits

_CHANGEABLE_IN_A_SEARCH = (*Limits.model_fields, "trials", "prune", "reruns", "rerun_seeds")


def run_sweep(words: Sequence[str]) -> int:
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
        return Sweep(swept, words).run()
    import_extra("optuna", "optuna")
    from rltrain.cli.hydra.search import run_search

    return run_search(swept, words)


def resume_sweep(
    folder: SweepFolder, words: Sequence[str], changes: Sequence[str], config_dir: str | None
) -> int:
    """Go on with the sweep in `folder`, with the `key=value` words in `changes`."""
    record = folder.read()
    if search := record.get("search"):
        return _resume_search(folder, search, changes)
    start_server()
    own = [word for word in changes if split(word)[0].startswith("hydra")]
    limits = [word for word in changes if split(word)[0] in Limits.model_fields]
    overrides = [for_hydra(word, False) for word in changes if word not in (*own, *limits)]

    # A sweep from before sweep.json has only its runs.
    runs = sorted(path.parent.name for path in folder.path.glob("*/run.json"))
    known = folder.jobs() or {name: Job(name, {}) for name in runs}
    if not known:
        raise BadInput(f"{folder.shown} lists no job. Repeat the sweep's command.")
    placed = [_in_folder(job, record.get("directory")) for job in known.values()]
    jobs = [_changed(folder, job, overrides, config_dir) for job in placed]

    composer = Composer(own, config_dir)
    choice = [word for word in own if split(word)[0] == "hydra/launcher"]
    if "launcher" in record and not choice:  # on the cluster again, not on its login node
        choice = [composer.add_launcher(record["launcher"])]
        at_once = record.get("at_once")
    else:
        at_once = None
    config = composer.compose([*choice, *own])
    limited = Limits.of({"jobs": at_once} | nested_values(limits))
    launcher = HydraLauncher(composer, config, folder, limited.jobs)
    execution = Execution(folder, words, launcher, limited)
    checked = execution.check(jobs)
    with execution.started():
        execution.run(checked)
    return execution.report([word for word in changes if word not in (*own, *limits)])


def _in_folder(job: Job, directory: str | None) -> Job:
    """The job, whose env runs where the sweep was started, if it may be a user's own."""
    env = job.values.get("env", {})
    is_own = ":" in str(env.get("id")) or env.get("wrappers") or env.get("tasks")
    if not (directory and is_own) or env.get("workdir"):
        return job
    return replace(job, values=job.values | {"env": env | {"workdir": directory}})


def _changed(folder: SweepFolder, job: Job, overrides: list[str], config_dir: str | None) -> Job:
    run = RunFolder(folder.shown / job.name)
    stored = read_stored_config(run) if run.holds_run() else None  # it may have been resumed since
    if not (stored or job.values):
        raise BadInput(f"{run.shown} has no config.yaml. Repeat the sweep's command.")
    values = with_changes(stored or upgraded(job.values), overrides, config_dir)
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
        return run_sweep([*kept, "time_limit=null", *changes, moved, "resume=auto"])


class _Stopped(Exception):
    """Leaves the sweeper's loop, which would go on asking for jobs."""


class Sweep:
    """The grid of the command `words`."""

    def __init__(self, swept: SweptJobs, words: Sequence[str]) -> None:
        self._swept, self._words = swept, words

    def run(self) -> int:
        """Run the sweep, and return the exit status."""
        swept = self._swept
        if swept.kind != "BasicSweeper":
            raise BadInput(f"{swept.kind} is not supported. Use hydra/sweeper=basic or optuna.")
        jobs = _named_apart([swept.job(point) for point in swept.space.grid()])
        with folder_of(jobs, is_search=False) as folder:
            limits = Limits.of(jobs[0].values)
            launcher = HydraLauncher(swept.composer, swept.config, folder, limits.jobs)
            self._execution = execution = Execution(folder, self._words, launcher, limits)
            checked = execution.check(_as_listed(jobs, folder))
            self._checked = {tuple(job.overrides): job for job in checked}
            with execution.started(), suppress(_Stopped):
                execution.expect(checked)
                with hydra_errors():
                    sweeper = make_sweeper(swept.config, launcher.context, self._run_batch)
                sweeper.sweep(swept.space.overrides)
            return execution.report()

    def _run_batch(self, batch: Sequence[Sequence[str]]) -> list[float | None]:
        results = self._execution.run([self._checked[tuple(overrides)] for overrides in batch])
        has_ended = all(each.status in ("finished", "failed") for each in results)
        if self._execution.stop() and not has_ended:
            raise _Stopped
        return [each.score for each in results]


def _as_listed(jobs: list[Job], folder: SweepFolder) -> list[Job]:
    """A job that the sweep has listed keeps those values, even if it has not started yet."""
    listed = folder.jobs()
    return [
        replace(job, values=job.chosen.over(upgraded(listed[job.name].values), job.values))
        if job.chosen and job.values["resume"] and job.name in listed
        else job
        for job in jobs
    ]


def _named_apart(jobs: list[Job]) -> list[Job]:
    """Values such as `a/b` and `a_b` would share a folder."""
    names = Counter(job.name for job in jobs)
    for overrides, count in Counter(tuple(job.overrides) for job in jobs).items():
        if count > 1:
            twice = next(job.name for job in jobs if tuple(job.overrides) == overrides)
            raise BadInput(f"The sweep has the job {twice} twice. List each value once.")
    return [
        replace(job, name=with_digest(job.name, repr(job.values | dict.fromkeys(SHARED_KEYS))))
        if names[job.name] > 1
        else job
        for job in jobs
    ]
