"""Runs a job that another launcher has placed, such as Slurm's or Ray's."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import psutil

from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, JobResult, SweepContext
from rltrain.sweeps.pool import run_jobs
from rltrain.system.signals import heeded

T = TypeVar("T")


class Submission:
    """A batch of jobs. It is pickled for each of them, so it leaves the configs in `sweep.json`."""

    def __init__(self, context: SweepContext, jobs: Sequence[Job]) -> None:
        self._context = replace(context, folder=context.folder.absolute())
        self._jobs = [(job.name, job.overrides) for job in jobs]
        self._stopped = False

    def run(self, number: int) -> JobResult:
        context, (name, overrides) = with_own_clock(self._context), self._jobs[number]
        job = replace(SweepFolder(context.folder).jobs()[name], overrides=overrides)
        if is_under_submitit():
            return _run_preemptible(context, job)
        if self._stopped:
            return JobResult.read(context.folder / name)
        from rltrain.sweeps.worker import train_job  # waits for torch

        result = train_job(context, job)
        # Hydra's basic launcher runs the jobs right here, and would go on with the next.
        self._stopped = result.stop is not None and os.getpid() == context.pid
        return result


def is_under_submitit() -> bool:
    """Whether this process is a job of submitit, which launches on Slurm."""
    return "SUBMITIT_EXECUTOR" in os.environ


def with_own_clock(context: SweepContext) -> SweepContext:
    """Outside the sweep's own process, `time_limit` counts from the start of the job."""
    if is_under_submitit():
        return replace(context, started=psutil.Process().create_time())
    # A worker of Ray or Joblib may have run other jobs before.
    return context if os.getpid() == context.pid else replace(context, started=time.time())


def _run_preemptible(context: SweepContext, job: Job) -> JobResult:
    """The run has a process of its own, so that its crash is a result and not a lost job."""

    def attempt(must_stop: Callable[[], object]) -> JobResult:
        events = list(run_jobs(context, [job], 1, None, must_stop))
        return (events and events[-1][1]) or JobResult.read(context.folder / job.name)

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
