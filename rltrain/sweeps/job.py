"""One job of a sweep: what it is given, its share of the machine, and how it ended."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rltrain.config.limits import MOST_JOBS
from rltrain.config.user_overrides import UserOverrides
from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import format_score
from rltrain.runtime.stopping import Stop

SHARED_KEYS = ("dir", "jobs", "time_limit", "resume")  # all jobs have the same value of these


@dataclass(frozen=True)
class Job:
    """One run of a sweep."""

    name: str  # of its folder
    values: dict[str, Any]  # its resolved config
    overrides: list[str] = field(default_factory=list)  # that composed it
    environment: dict[str, str] = field(default_factory=dict)  # Hydra's job.env_set
    finished: bool = False  # its folder holds the finished run of this very config
    chosen: UserOverrides | None = None  # the values that are the user's; None if all of them stand
    callback: Callable[[dict[str, float]], bool] | None = None  # at each log; False stops the job


@dataclass(frozen=True)
class SweepContext:
    """What the jobs of one command have in common."""

    folder: Path
    command: list[str]
    time_limit: str | None
    started: float  # the time from which `time_limit` counts
    pid: int  # of the sweep's own process


@dataclass(frozen=True)
class JobResult:
    """How far a job has come, and how it ended."""

    status: str  # finished, stopped, failed, pruned, not started, or unfinished after a kill
    step: int | None = None
    score: float | None = None  # the final return
    cause: str | None = None  # of a failure
    stop: Stop | None = None
    lacked_room: bool = False  # it failed on a full disk, which says nothing about its settings

    @classmethod
    def read(cls, path: Path, cause: str | None = None, stop: Stop | None = None) -> "JobResult":
        """From the run in `path`, if there is one. A `cause` makes it a failure."""
        folder = RunFolder(path)
        info = folder.read_info() if folder.holds_run() else {}
        status = info.get("status", "not started")
        if cause or status == "failed":
            return cls("failed", info.get("step"), cause=cause or info.get("error"))
        score = (info.get("final_evaluation") or {}).get("return_mean")
        status = "unfinished" if status == "running" else status
        return cls(status, info.get("step"), score, stop=stop)

    def describe(self) -> str:
        """The status, and any final return."""
        score = "" if self.score is None else f", final return {format_score(self.score)}"
        return self.status + score


class BadJob(NamedTuple):
    """The `BadInput` that checking a job has raised in a child process."""

    name: str
    message: str


@dataclass(frozen=True)
class Machine:
    """What the jobs that run at once have to share."""

    cores: int
    gpus: int

    def share(self, job: Job, slot: int, slots: int) -> dict[str, str]:
        """The environment variables that hold `job` to its part.

        Every job gets as many cores, so its result does not depend on the slot that was free.
        """
        share = {"RLTRAIN_CORES": str(max(self.cores // slots, 1))}
        names_its_gpu = any(":" in job.values["device"][key] for key in ("training", "inference"))
        if self.gpus > 1 and not names_its_gpu:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            turn = slot % self.gpus
            share["CUDA_VISIBLE_DEVICES"] = visible.split(",")[turn] if visible else str(turn)
        return share


def refuse_runaway(count: float) -> None:
    """Raise `BadInput` for a sweep of too many jobs."""
    if count > MOST_JOBS:
        shown = f"{count:,}" if count < 1e15 else "countless"
        raise BadInput(
            f"The sweep has {shown} jobs, and the limit is {MOST_JOBS:,}. "
            "Sweep fewer values, split it, or sample them with rltrain tune."
        )


def with_digest(name: str, text: str) -> str:
    """`name`, made unique by a hash of `text`."""
    return f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def named_apart(jobs: list[Job]) -> list[Job]:
    """The jobs, each with a folder of its own: values such as `a/b` and `a_b` give one name."""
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
