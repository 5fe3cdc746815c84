"""Checks jobs before any starts, in a child process: an env that crashes cannot end the sweep."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from rltrain.errors import BadInput, RunFailure
from rltrain.sweeps.job import Job, Order
from rltrain.sweeps.processes import Child, wait_for_any
from rltrain.sweeps.shares import Machine
from rltrain.system.console import show


@dataclass(frozen=True)
class Refusal:
    job_name: str
    message: str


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
