"""Runs jobs on this machine, each in a process of its own."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rltrain.sweeps.display import Display
from rltrain.sweeps.job import Job, JobResult, Order, cause_of_death
from rltrain.sweeps.processes import Child, wait_for_any
from rltrain.sweeps.shares import Machine

_SECONDS_BETWEEN_POLLS = 0.1


@dataclass
class _Running:
    job: Job
    child: Child
    result: JobResult | None = None
    asked_to_stop: bool = False


def run_jobs(
    order: Order,
    jobs: Sequence[Job],
    at_once: int,
    machine: Machine | None,
    must_stop: Callable[[], object],
) -> Iterator[tuple[Job, JobResult | None]]:
    """Yields each job as it starts, and again with its result. After a stop, none starts."""
    waiting, slots = deque(jobs), min(at_once, len(jobs))
    running: dict[int, _Running] = {}
    with Display(jobs) as display:
        try:
            while running or (waiting and not must_stop()):
                while waiting and len(running) < slots and not must_stop():
                    job, slot = waiting.popleft(), min(set(range(slots)) - running.keys())
                    yield job, None
                    share = machine.share(job, slot, slots) if machine else {}
                    child = Child("train_in_child", (order, job), share | job.environment)
                    running[slot] = _Running(job, child)
                    display.start(job)
                wait_for_any([each.child for each in running.values()], _SECONDS_BETWEEN_POLLS)
                for slot, each in list(running.items()):
                    if result := _follow(order, each, display, bool(must_stop())):
                        running.pop(slot).child.close()
                        display.end(each.job, result)
                        yield each.job, result
        finally:  # a second Ctrl-C
            for each in running.values():
                each.child.close()


def _follow(order: Order, running: _Running, display: Display, stopping: bool) -> JobResult | None:
    """The job's result, once its process has ended."""
    job, process = running.job, running.child.process
    if stopping and not running.asked_to_stop:
        running.asked_to_stop = True
        running.child.ask_to_stop()
    lines, messages, ended = running.child.read()
    display.relay(job, lines)
    for message in messages:
        if isinstance(message, JobResult):
            running.result = message
        else:
            display.advance(job, *message)
    if not ended:
        return None
    return running.result or JobResult.read(
        order.folder / job.name, cause_of_death(process.exitcode)
    )
