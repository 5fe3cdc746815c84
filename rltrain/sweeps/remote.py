"""Runs a job that another launcher has placed, such as Slurm's or Ray's."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import psutil

from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, JobResult, Order
from rltrain.sweeps.pool import run_jobs
from rltrain.system.signals import heeded

T = TypeVar("T")


@dataclass
class Submission:
    """A batch of jobs. It is pickled for each of them, so it leaves the configs in `sweep.json`."""

    order: Order
    names: list[str]
    overrides: list[list[str]]
    launcher_pid: int
    stopped: bool = False

    @classmethod
    def of(cls, order: Order, jobs: Sequence[Job]) -> "Submission":
        """The submission of `jobs` by this process."""
        order = replace(order, folder=order.folder.absolute())
        return cls(order, [job.name for job in jobs], [job.overrides for job in jobs], os.getpid())

    def run(self, number: int) -> JobResult:
        """Train the batch's job with this number."""
        job = SweepFolder(self.order.folder).jobs()[self.names[number]]
        job = replace(job, overrides=self.overrides[number])
        if "SUBMITIT_EXECUTOR" in os.environ:
            started = psutil.Process().create_time()
            return _run_preemptible(replace(self.order, started=started), job)
        from rltrain.sweeps.worker import train_job

        if is_in_a_pool(self.launcher_pid):
            return train_job(replace(self.order, started=time.time()), job)
        if self.stopped:  # Hydra's basic launcher runs the jobs right here, one by one
            return JobResult.read(self.order.folder / job.name)
        result = train_job(self.order, job)
        self.stopped = result.stop is not None
        return result


def is_in_a_pool(launcher_pid: int) -> bool:
    """Whether this process is a worker of Ray or Joblib, which may run several jobs in turn."""
    return "SUBMITIT_EXECUTOR" not in os.environ and os.getpid() != launcher_pid


def _run_preemptible(order: Order, job: Job) -> JobResult:
    """The run has a process of its own, so that its crash is a result and not a lost job."""

    def attempt(must_stop: Callable[[], object]) -> JobResult:
        events = list(run_jobs(order, [job], 1, None, must_stop))
        return (events and events[-1][1]) or JobResult.read(order.folder / job.name)

    return outlasting_signals(attempt, lambda result: result.status == "finished")


def outlasting_signals(
    attempt: Callable[[Callable[[], object]], T], is_done: Callable[[T], bool]
) -> T:
    """Have `attempt` save and return on a signal, and only then let submitit have that signal.

    Submitit requeues the job on SIGUSR2. It sits out a SIGTERM, since Slurm sends one both to
    cancel and to preempt, and then there is another attempt.
    """
    received: list[int] = []
    while True:
        theirs = {n: signal.signal(n, lambda n, _: received.append(n)) for n in heeded()}
        try:
            result = attempt(lambda: received)
        finally:
            for number, handler in theirs.items():
                signal.signal(number, handler)
        if not received or is_done(result):
            return result
        while received:
            signal.raise_signal(received.pop(0))
