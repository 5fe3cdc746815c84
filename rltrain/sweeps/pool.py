"""Runs jobs on this machine, each in a process of its own."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from rltrain.sweeps.display import Display, short_names
from rltrain.sweeps.job import Job, JobResult, Machine, SweepContext
from rltrain.sweeps.processes import Child, wait_for_any
from rltrain.system.signals import format_exit_code, killing_signal


@dataclass
class _Running:
    job: Job
    child: Child
    result: JobResult | None = None
    asked_to_stop: bool = False


class Pool:
    """Up to `slots` jobs at once. With a `machine`, each gets its share of that."""

    def __init__(
        self, context: SweepContext, slots: int, machine: Machine | None, display: Display
    ) -> None:
        self._context, self._slots, self._machine, self._display = context, slots, machine, display
        self._running: dict[int, _Running] = {}

    def has_room(self) -> bool:
        return len(self._running) < self._slots

    def is_busy(self) -> bool:
        """Whether `wait` has yet to return some job."""
        return bool(self._running)

    def start(self, job: Job, short_name: str) -> None:
        """Start `job`, whose bar and lines get `short_name`."""
        slot = min(set(range(self._slots)) - self._running.keys())
        share = self._machine.share(job, slot, self._slots) if self._machine else {}
        child = Child("train_in_child", (self._context, job), share | job.environment)
        self._running[slot] = _Running(job, child)
        self._display.start(job, short_name)

    def wait(self, stopping: bool) -> list[tuple[Job, JobResult]]:
        """Follow the jobs for a moment, and return those that have ended."""
        wait_for_any([each.child for each in self._running.values()])
        ended = []
        for slot, each in list(self._running.items()):
            if result := self._follow(each, stopping):
                self._running.pop(slot).child.close()
                self._display.end(each.job)
                ended.append((each.job, result))
        return ended

    def close(self) -> None:
        """Kill the jobs that still run, as after a second Ctrl-C."""
        while self._running:
            self._running.popitem()[1].child.close()

    def _follow(self, running: _Running, stopping: bool) -> JobResult | None:
        """The job's result, once its process has ended."""
        job, process = running.job, running.child.process
        if stopping and not running.asked_to_stop:
            running.asked_to_stop = True
            running.child.ask_to_stop()
        lines, messages, ended = running.child.read()
        self._display.relay(job, lines)
        for message in messages:
            if isinstance(message, JobResult):
                running.result = message
            else:
                self._display.advance(job, *message)
        if not ended:
            return None
        return running.result or JobResult.read(
            self._context.folder / job.name, _cause_of_death(process.exitcode)
        )


class InProcess(Pool):
    """Runs one job at a time in this very process, where a debugger reaches it."""

    _next: Job | None = None

    def has_room(self) -> bool:
        return self._next is None

    def is_busy(self) -> bool:
        return self._next is not None

    def start(self, job: Job, short_name: str) -> None:
        self._next = job

    def wait(self, stopping: bool) -> list[tuple[Job, JobResult]]:
        from rltrain.sweeps.worker import train_job  # waits for torch

        job, self._next = self._next, None
        return [(job, train_job(self._context, job))] if job else []


def run_jobs(
    context: SweepContext,
    jobs: Sequence[Job],
    at_once: int,
    machine: Machine | None,
    must_stop: Callable[[], object],
) -> Iterator[tuple[Job, JobResult | None]]:
    """Yields each job as it starts, and again with its result. After a stop, none starts."""
    waiting, names, ended = deque(jobs), short_names(jobs), 0
    with (
        Display("jobs", len(jobs)) as display,
        closing(Pool(context, min(at_once, len(jobs)), machine, display)) as pool,
    ):
        while pool.is_busy() or (waiting and not must_stop()):
            while waiting and pool.has_room() and not must_stop():
                job = waiting.popleft()
                yield job, None
                if names[job.name] != job.name:
                    display.say(f"[{names[job.name]}] is {job.name}")
                pool.start(job, names[job.name])
            for job, result in pool.wait(bool(must_stop())):
                ended += 1
                display.count(ended)
                display.say(f"{ended} of {len(jobs)}: {job.name} {result.describe()}")
                yield job, result


def _cause_of_death(exit_code: int | None) -> str:
    """A sentence for a job whose process ended without reporting a result."""
    if name := killing_signal(exit_code):
        hint = ", as when memory runs out" if name == "SIGKILL" else ""
        return f"Its process was killed by {name}{hint}."
    return f"Its process exited with status {format_exit_code(exit_code)}."
