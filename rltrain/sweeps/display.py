"""A sweep's live progress on standard error, and its closing table."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Column

from rltrain.runs.terminal import format_score
from rltrain.sweeps.job import Job, JobResult
from rltrain.system.console import show

# The bars say as much. All of it is in the job's train.log.
_ROUTINE = re.compile(r"rltrain: |  [a-z][\w ]{12} \S| *\d+%  |Evaluation at |Final evaluation")


class Display:
    """A terminal gets a bar for each running job. A pipe or a file gets every job's lines."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._total, self._ended = len(jobs), 0
        self._notes: set[str] = set()
        self._tasks: dict[str, TaskID] = {}
        # Users' paths and labels are text, never markup.
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = console.is_terminal
        name = Column(no_wrap=True, overflow="ellipsis", max_width=console.width // 3)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=name),
            BarColumn(12),
            TaskProgressColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=console,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        self._all = self._bars.add_task("jobs", total=self._total, text=f"0 of {self._total}")

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._bars.stop()

    def start(self, job: Job) -> None:
        self._tasks[job.name] = self._bars.add_task(
            job.name, total=job.values["steps"], text="starting"
        )

    def advance(self, job: Job, step: int, mean_return: float | None) -> None:
        text = f"step {step:,}  return {_score(mean_return)}"
        self._bars.update(self._tasks[job.name], completed=step, text=text)

    def relay(self, job: Job, lines: Sequence[str]) -> None:
        for line in lines:
            if not (self._live and (_ROUTINE.match(line) or line in self._notes)):
                self._say(f"[{job.name}] {line}")
            if line.startswith("Note: "):
                self._notes.add(line)

    def end(self, job: Job, result: JobResult) -> None:
        self._ended += 1
        count = f"{self._ended} of {self._total}"
        self._bars.remove_task(self._tasks.pop(job.name))
        self._bars.update(self._all, completed=self._ended, text=count)
        score = "" if result.score is None else f", final return {_score(result.score)}"
        self._say(f"{count}: {job.name} {result.status}{score}")

    def _say(self, line: str) -> None:
        if self._live:
            self._bars.console.print(line, soft_wrap=True)
        else:
            show(line, sys.stderr)


def print_table(results: Mapping[str, JobResult]) -> None:
    width = max(map(len, ["job", *results]))
    show(f"{'job':<{width}}  {'status':<11}  {'step':>11}  final return")
    for name, result in results.items():
        step = "-" if result.step is None else f"{result.step:,}"
        show(f"{name:<{width}}  {result.status:<11}  {step:>11}  {_score(result.score):>12}")
    for name, result in results.items():
        if result.cause:
            show(f"Error in {name}: {result.cause}", sys.stderr)


def _score(value: float | None) -> str:
    return "-" if value is None else format_score(value)
