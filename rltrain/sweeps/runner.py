"""Sees a sweep's jobs through, whether they come from a command or from a resume."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any, Protocol

import psutil

from rltrain.config.options import Count, Duration, Options, parse, seconds
from rltrain.errors import BadInput, RunFailure
from rltrain.runtime.stopping import TRY_AGAIN, Stop, StopRequests
from rltrain.sweeps.display import print_table
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, JobResult, Machine, Order, Refusal
from rltrain.sweeps.pool import run_jobs
from rltrain.sweeps.processes import Child, wait_for_any
from rltrain.system.console import quoted, show


class Limits(Options):
    """The keys of a config that apply to the sweep as a whole."""

    jobs: Count | None
    time_limit: Duration | None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Limits":
        """Validate those keys of a job's `values`."""
        limits = {key: values.get(key) for key in cls.model_fields}
        return parse(cls, limits)


class Launcher(Protocol):
    """What places a sweep's jobs, and hears of their progress."""

    is_local: bool  # then the sweep runs the jobs itself, in its pool of processes

    def settings(self) -> Any:
        """Plain values from which a resume makes the same launcher."""

    def blaming(self, job: Job) -> AbstractContextManager[None]:
        """In here, `BadInput` about `job` gains the place where the value was written."""

    def sweeping(self) -> AbstractContextManager[None]:
        """Entered while the sweep runs."""

    def announce(self, job: Job, result: JobResult | None) -> None:
        """A local job has started, or has ended with `result`."""

    def submit(self, order: Order, jobs: Sequence[Job]) -> list[JobResult]:
        """Run `jobs` elsewhere, and wait for them."""


class Execution:
    """Checks, lists and runs the jobs of the command `words`, and keeps their results."""

    def __init__(
        self, folder: SweepFolder, words: Sequence[str], launcher: Launcher, limits: Limits
    ) -> None:
        self.folder, self.limits, self.is_local = folder, limits, launcher.is_local
        self.results: dict[str, JobResult] = {}
        self.launcher = launcher
        limit, started = limits.time_limit, psutil.Process().create_time()
        self.order = Order(folder.shown, list(words), limit, started)
        self._stops = StopRequests(seconds(limit) if limit else None, started)

    def check(self, jobs: Sequence[Job]) -> list[Job]:
        """Raises `BadInput`, and writes nothing. A cluster's hardware is not here to rehearse."""
        try:
            checked, self.machine = check(self.order, jobs, rehearsing=self.is_local)
        except BadJob as error:
            where = f"\nThis is in the job {error.job.name}." if len(jobs) > 1 else ""
            with self.launcher.blaming(error.job):
                raise BadInput(f"{error}{where}") from None
        return checked

    @contextmanager
    def started(self, **record: Any) -> Iterator[None]:
        """Holds the folder, and records what a resume needs besides the jobs."""
        with ExitStack() as stack:
            stack.enter_context(self.folder.claimed())
            launcher = self.launcher.settings()
            self.folder.record(at_once=self.limits.jobs, launcher=launcher, **record)
            if self.is_local:
                stack.enter_context(self._stops.catching_signals())
                self._stops.watch(stop_file := self.folder.path / "stop")
                stack.callback(stop_file.unlink, missing_ok=True)  # made again while jobs saved
            with self.launcher.sweeping():
                yield

    def expect(self, jobs: Sequence[Job]) -> None:
        """List `jobs`, which are from `check`, for the table and for a resume."""
        self.folder.record(jobs)
        for job in jobs:
            self.results[job.name] = JobResult.read(self.folder.path / job.name)

    def run(self, jobs: Sequence[Job]) -> list[JobResult]:
        """Run those of `jobs` that have not finished, and return the results of all."""
        self.expect(jobs)
        if finished := [job.name for job in jobs if job.finished]:
            count = f"{finished[0]} has" if len(finished) == 1 else f"{len(finished)} jobs have"
            show(f"{count} already finished.", sys.stderr)
        if waiting := [job for job in jobs if not job.finished]:
            (self._run_here if self.is_local else self._run_elsewhere)(waiting)
        return [self.results[job.name] for job in jobs]

    def stop(self) -> Stop | None:
        """Why the sweep, or one of its jobs, has stopped early."""
        own = self._stops.poll() if self.is_local else None
        stopped = (each for each in self.results.values() if each.status != "finished")
        return own or next((each.stop for each in stopped if each.stop), None)

    def report(self, changes: Sequence[str] = ()) -> int:
        """Print the table, and return the exit status. `changes` are those of a resume."""
        print_table(self.results)
        statuses, stop = {each.status for each in self.results.values()}, self.stop()
        folder = str(self.folder.shown)
        if stop and statuses - {"finished", "failed"}:
            return self.report_stop(stop, "failed" in statuses, changes)
        show(f"The runs are in {folder}")
        if "finished" in statuses:
            show(f"Next:\n  rltrain compare {quoted(folder)}")
        return 0 if statuses <= {"finished"} else 1

    def report_stop(self, stop: Stop, any_failed: bool, changes: Sequence[str] = ()) -> int:
        """Say how to go on, and return the exit status."""
        command = "rltrain", "resume", str(self.folder.shown), *changes
        show(f"Stopped by {stop.reason}, and saved. To go on:\n  {' '.join(map(quoted, command))}")
        return 1 if any_failed and stop.exit_status == TRY_AGAIN else stop.exit_status

    def notice_crowding(self, at_once: int) -> None:
        """Say so if more jobs run at once than this machine has cores."""
        if at_once > self.machine.cores:
            show(f"Note: jobs={at_once} share {self.machine.cores} cores.", sys.stderr)

    def _run_here(self, jobs: Sequence[Job]) -> None:
        at_once = min(self.limits.jobs or 1, len(jobs))
        show(f"Running {_jobs(jobs)}, {at_once} at a time, in {self.folder.shown}", sys.stderr)
        self.notice_crowding(at_once)
        for job, result in run_jobs(self.order, jobs, at_once, self.machine, self._stops.poll):
            if result:
                self.results[job.name] = result
            self.launcher.announce(job, result)

    def _run_elsewhere(self, jobs: Sequence[Job]) -> None:
        show(f"Submitting {_jobs(jobs)}, to run in {self.folder.shown}", sys.stderr)
        results = self.launcher.submit(self.order, jobs)
        self.results |= {job.name: result for job, result in zip(jobs, results, strict=True)}


def _jobs(jobs: Sequence[Job]) -> str:
    return f"{len(jobs):,} job{'s' if len(jobs) > 1 else ''}"


class BadJob(BadInput):
    def __init__(self, job: Job, message: str) -> None:
        super().__init__(message)
        self.job = job


def check(order: Order, jobs: Sequence[Job], rehearsing: bool) -> tuple[list[Job], Machine]:
    """The jobs, with their configs as a run stores them. `rehearsing` also builds each kind."""
    output, messages, ended = [], [], False
    with closing(Child("check_jobs", (order, jobs, rehearsing), {})) as child:
        while not ended:
            wait_for_any([child])
            lines, new_messages, ended = child.read()
            output += lines
            messages += new_messages
    if messages and isinstance(refusal := messages[-1], Refusal):
        raise BadJob(next(job for job in jobs if job.name == refusal.job_name), refusal.message)
    # A crash in a rehearsal comes after the last job, and is that job's own to report.
    checked = messages[1:]
    if len(checked) < len(jobs):
        show("\n".join(output), sys.stderr)
        raise RunFailure(f"Checking the job {jobs[len(checked)].name} failed, so none has started.")
    return checked, messages[0]
