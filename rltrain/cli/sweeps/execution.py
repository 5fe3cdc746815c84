"""Sees a sweep's jobs through, whether they come from a grid, a search or a resume."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import psutil
from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, read_write

from rltrain.cli.hydra.composer import PRIMARY, Composer, hydra_errors, overrides_of
from rltrain.cli.hydra.plugins import OUR_LAUNCHER
from rltrain.cli.hydra.stored import literal
from rltrain.cli.output import show
from rltrain.cli.sweeps import engines
from rltrain.config.options import Count, Duration, Options, parse, seconds
from rltrain.errors import BadInput
from rltrain.runtime.stopping import TRY_AGAIN, Stop, StopRequests
from rltrain.sweeps import checking
from rltrain.sweeps.display import print_table
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, Order, Outcome
from rltrain.sweeps.pool import run_jobs
from rltrain.system.console import quoted


class Limits(Options):
    """The keys of a config that apply to the sweep as a whole."""

    jobs: Count | None
    time_limit: Duration | None


class Execution:
    """`config` is Hydra's config of the sweep, which names the launcher."""

    def __init__(
        self,
        folder: SweepFolder,
        words: Sequence[str],
        composer: Composer,
        config: DictConfig,
        values: Mapping[str, Any],
    ) -> None:
        self.folder, self.config, self._composer = folder, config, composer
        self.limits = parse(Limits, {key: values.get(key) for key in Limits.model_fields})
        self.outcomes: dict[str, Outcome] = {}
        self.is_local = config.hydra.launcher._target_ == OUR_LAUNCHER
        limit, started = self.limits.time_limit, psutil.Process().create_time()
        self._order = Order(folder.shown, list(words), limit, started)
        self._stops = StopRequests(seconds(limit) if limit else None, started)
        with read_write(config.hydra), hydra_errors():
            config.hydra.sweep.dir = literal(str(folder.path))
            if not self.is_local:
                engines.prepare(config.hydra.launcher, self.limits.jobs)
            self.context = HydraContext(composer.hydra.config_loader, Callbacks(config))

    def check(self, jobs: Sequence[Job]) -> list[Job]:
        """Raises `BadInput`, and writes nothing. A cluster's hardware is not here to rehearse."""
        try:
            checked, self._machine = checking.check(self._order, jobs, rehearsing=self.is_local)
        except checking.BadJob as error:
            where = f"\nThis is in the job {error.job.name}." if len(jobs) > 1 else ""
            with self._composer.blaming_file(error.job.overrides):
                raise BadInput(f"{error}{where}") from None
        return checked

    @contextmanager
    def started(self, **record: Any) -> Iterator[None]:
        """Holds the folder, and records what a resume needs besides the jobs."""
        with ExitStack() as stack:
            stack.enter_context(self.folder.claimed())
            launcher = OmegaConf.to_container(self.config.hydra.launcher)
            self.folder.record(at_once=self.limits.jobs, launcher=launcher, **record)
            if not self.folder.hydra_file.exists():
                OmegaConf.save(self.config, self.folder.hydra_file)
            if self.is_local:
                stack.enter_context(self._stops.catching_signals())
                self._stops.watch(stop_file := self.folder.path / "stop")
                stack.callback(stop_file.unlink, missing_ok=True)  # made again while jobs saved
            self.context.callbacks.on_multirun_start(self.config, config_name=PRIMARY)
            yield
            self.context.callbacks.on_multirun_end(self.config, config_name=PRIMARY)

    def expect(self, jobs: Sequence[Job]) -> None:
        """List `jobs`, which are from `check`, for the table and for a resume."""
        self.folder.record(jobs)
        for job in jobs:
            self.outcomes[job.name] = Outcome.read(self.folder.path / job.name)

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        self.expect(jobs)
        if finished := [job.name for job in jobs if job.finished]:
            count = f"{finished[0]} has" if len(finished) == 1 else f"{len(finished)} jobs have"
            show(f"{count} already finished.", sys.stderr)
        if waiting := [job for job in jobs if not job.finished]:
            (self._run_here if self.is_local else self._run_elsewhere)(waiting)
        return [self.outcomes[job.name] for job in jobs]

    def stop(self) -> Stop | None:
        """Why the sweep, or one of its jobs, has stopped early."""
        own = self._stops.poll() if self.is_local else None
        stopped = (each for each in self.outcomes.values() if each.status != "finished")
        return own or next((each.stop for each in stopped if each.stop), None)

    def report(self, changes: Sequence[str] = (), more_to_run: bool = False) -> int:
        """Print the table, and return the exit status. `changes` are those of a resume."""
        print_table(self.outcomes)
        statuses, stop = {each.status for each in self.outcomes.values()}, self.stop()
        folder = str(self.folder.shown)
        if stop and (more_to_run or statuses - {"finished", "failed"}):
            show(f"Stopped by {stop.reason}, and saved. To go on:")
            show(f"  {' '.join(map(quoted, ['rltrain', 'resume', folder, *changes]))}")
            return 1 if "failed" in statuses and stop.exit_status == TRY_AGAIN else stop.exit_status
        show(f"The runs are in {folder}")
        if "finished" in statuses:
            show(f"Next:\n  rltrain compare {quoted(folder)}")
        return 0 if statuses <= {"finished"} else 1

    def _run_here(self, jobs: Sequence[Job]) -> None:
        at_once = min(self.limits.jobs or 1, len(jobs))
        show(f"Running {_jobs(jobs)}, {at_once} at a time, in {self.folder.shown}", sys.stderr)
        if at_once > self._machine.cores:
            show(f"Note: jobs={at_once} share {self._machine.cores} cores.", sys.stderr)
        for job, outcome in run_jobs(self._order, jobs, at_once, self._machine, self._stops.poll):
            if outcome:
                self.outcomes[job.name] = outcome
            if self.config.hydra.callbacks:
                self._call_back(job, outcome)

    def _run_elsewhere(self, jobs: Sequence[Job]) -> None:
        show(f"Submitting {_jobs(jobs)}, to run in {self.folder.shown}", sys.stderr)
        outcomes = engines.launch(self.config, self.context, self._order, jobs)
        self.outcomes |= {job.name: outcome for job, outcome in zip(jobs, outcomes, strict=True)}

    def _call_back(self, job: Job, outcome: Outcome | None) -> None:
        own = [word for word in overrides_of(self.config) if word.startswith("hydra")]
        config, callbacks = self._composer.compose([*own, *job.overrides]), self.context.callbacks
        if outcome is None:
            callbacks.on_job_start(config, task_function=self.run)
        else:
            result = JobReturn(job.overrides, config, status=JobStatus.COMPLETED)
            callbacks.on_job_end(config, replace(result, _return_value=outcome.score))


def _jobs(jobs: Sequence[Job]) -> str:
    return f"{len(jobs):,} job{'s' if len(jobs) > 1 else ''}"
