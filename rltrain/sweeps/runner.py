"""Sees a sweep's jobs through, whether they come from a command or from a resume."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any, Protocol, TypeVar

import psutil

from rltrain.config.options import Count, Duration, Options, parse, seconds
from rltrain.errors import BadInput, RunFailure
from rltrain.reports.text import counted
from rltrain.runtime.stopping import TRY_AGAIN, Stop, StopRequests
from rltrain.sweeps.display import print_table
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import BadJob, Job, JobResult, Machine, SweepContext
from rltrain.sweeps.pool import run_jobs
from rltrain.sweeps.processes import Child, wait_for_any
from rltrain.sweeps.remote import Submission
from rltrain.system.console import quoted, show

T = TypeVar("T")
_ENDED = {"finished", "failed"}


class Limits(Options):
    """The keys of a config that apply to the sweep as a whole."""

    jobs: Count | None
    time_limit: Duration | None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Limits":
        """Validate those keys of a job's `values`."""
        return parse(cls, {key: values.get(key) for key in cls.model_fields})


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

    def submit(self, work: Callable[[int], T], jobs: list[list[str]]) -> list[T | Exception]:
        """Call `work` elsewhere with the number of each job, and wait for what comes of that.

        A job is given as the overrides that compose its config.
        """


class SweepRunner:
    """Checks, lists and runs the jobs of the command `words`, and keeps their results."""

    def __init__(
        self, folder: SweepFolder, words: Sequence[str], launcher: Launcher, limits: Limits
    ) -> None:
        self.folder, self.limits, self.launcher = folder, limits, launcher
        self._results: dict[str, JobResult] = {}
        limit, started = limits.time_limit, psutil.Process().create_time()
        self.context = SweepContext(folder.shown, list(words), limit, started, os.getpid())
        self._stops = StopRequests(seconds(limit) if limit else None, started)

    def run(
        self, jobs: Sequence[Job], batch_size: int | None = None, changes: Sequence[str] = ()
    ) -> int:
        """Run those of `jobs` that have not finished, print the table, and return the exit status.

        A batch starts once the one before it has ended. `changes` are the words of a resume.
        """
        jobs, size = self.check(jobs), batch_size or len(jobs)
        with self.started():
            self.folder.update(jobs)
            self._results = {job.name: JobResult.read(self.folder.path / job.name) for job in jobs}
            for first in range(0, len(jobs), size):
                self._run_batch(batch := jobs[first : first + size])
                if self.stop() and {self._results[job.name].status for job in batch} - _ENDED:
                    break
        return self._report(changes)

    def check(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs, with their configs as a run stores them. Raises `BadInput`, and writes nothing.

        A child process does the work, so that an env which crashes cannot end the sweep. It also
        builds each kind of job, unless the hardware for that is on a cluster.
        """
        output, messages, ended = [], [], False
        child = Child("check_jobs", (self.context, jobs, self.launcher.is_local), {})
        with closing(child):
            while not ended:
                wait_for_any([child])
                lines, new_messages, ended = child.read()
                output += lines
                messages += new_messages
        if messages and isinstance(bad := messages[-1], BadJob):
            where = f"\nThis is in the job {bad.name}." if len(jobs) > 1 else ""
            with self.launcher.blaming(next(job for job in jobs if job.name == bad.name)):
                raise BadInput(f"{bad.message}{where}")
        # A crash in a rehearsal comes after the last job, and is that job's own to report.
        if len(checked := messages[1:]) < len(jobs):
            show("\n".join(output), sys.stderr)
            name = jobs[len(checked)].name
            raise RunFailure(f"Checking the job {name} failed, so none has started.")
        self.machine: Machine = messages[0]
        return checked

    @contextmanager
    def started(self, **fields: Any) -> Iterator[None]:
        """Holds the folder, and stores what a resume needs besides the jobs."""
        with ExitStack() as stack:
            stack.enter_context(self.folder.claimed())
            launcher = self.launcher.settings()
            self.folder.update(at_once=self.limits.jobs, launcher=launcher, **fields)
            if self.launcher.is_local:
                stack.enter_context(self._stops.catching_signals())
                self._stops.watch(stop_file := self.folder.path / "stop")
                stack.callback(stop_file.unlink, missing_ok=True)  # made again while jobs saved
            with self.launcher.sweeping():
                yield

    def stop(self) -> Stop | None:
        """Why the sweep, or one of its jobs, has stopped early."""
        own = self._stops.poll() if self.launcher.is_local else None
        stopped = (each for each in self._results.values() if each.status != "finished")
        return own or next((each.stop for each in stopped if each.stop), None)

    def report_stop(self, stop: Stop, any_failed: bool, changes: Sequence[str] = ()) -> int:
        """Say how to go on, and return the exit status."""
        command = "rltrain", "resume", str(self.folder.shown), *changes
        show(f"Stopped by {stop.reason}, and saved. To go on:\n  {' '.join(map(quoted, command))}")
        return 1 if any_failed and stop.exit_status == TRY_AGAIN else stop.exit_status

    def notice_crowding(self, at_once: int) -> None:
        """Say so if more jobs run at once than this machine has cores."""
        if at_once > self.machine.cores:
            show(f"Note: jobs={at_once} share {self.machine.cores} cores.", sys.stderr)

    def _run_batch(self, jobs: Sequence[Job]) -> None:
        if finished := [job.name for job in jobs if job.finished]:
            count = f"{finished[0]} has" if len(finished) == 1 else f"{len(finished)} jobs have"
            show(f"{count} already finished.", sys.stderr)
        if waiting := [job for job in jobs if not job.finished]:
            (self._run_here if self.launcher.is_local else self._run_elsewhere)(waiting)

    def _run_here(self, jobs: Sequence[Job]) -> None:
        at_once = min(self.limits.jobs or 1, len(jobs))
        count = counted(len(jobs), "job")
        show(f"Running {count}, {at_once} at a time, in {self.folder.shown}", sys.stderr)
        self.notice_crowding(at_once)
        for job, result in run_jobs(self.context, jobs, at_once, self.machine, self._stops.poll):
            if result:
                self._results[job.name] = result
            self.launcher.announce(job, result)

    def _run_elsewhere(self, jobs: Sequence[Job]) -> None:
        show(f"Submitting {counted(len(jobs), 'job')}, to run in {self.folder.shown}", sys.stderr)
        work = Submission(self.context, jobs).run
        results = self.launcher.submit(work, [job.overrides for job in jobs])
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, Exception):
                result = JobResult.read(self.folder.path / job.name, cause=str(result))
            self._results[job.name] = result

    def _report(self, changes: Sequence[str]) -> int:
        print_table(self._results)
        statuses, stop = {each.status for each in self._results.values()}, self.stop()
        folder = str(self.folder.shown)
        if stop and statuses - _ENDED:
            return self.report_stop(stop, "failed" in statuses, changes)
        show(f"The runs are in {folder}")
        if "finished" in statuses:
            show(f"Next:\n  rltrain compare {quoted(folder)}")
        return 0 if statuses <= {"finished"} else 1
