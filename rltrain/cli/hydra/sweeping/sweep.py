"""`rltrain -m`: a run for each combination of values."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.plugins import make_sweeper
from rltrain.cli.hydra.sweeping.launcher import HydraLauncher
from rltrain.cli.hydra.sweeping.swept_jobs import SweptJobs, folder_of
from rltrain.cli.hydra.sweeping.swept_keys import SHARED_KEYS, with_digest
from rltrain.config.versions import upgraded
from rltrain.errors import BadInput
from rltrain.sweeps.execution import Execution, Limits
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job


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
