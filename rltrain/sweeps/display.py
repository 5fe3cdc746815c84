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
_EVALUATING = re.compile(r" *\d+%  (?:final )?(evaluation: .*)")
_LONGEST_PREFIX = 20


class Display:
    """A terminal gets a bar for each running job. A pipe or a file gets every job's lines.

    One more bar counts the `total` of what `noun` names. A `brief` display leaves the routine
    lines out of a pipe too.
    """

    def __init__(self, noun: str, total: int, brief: bool = False) -> None:
        self._total = total
        self._notes: set[str] = set()
        self._tasks: dict[str, TaskID] = {}
        self._short_names: dict[str, str] = {}
        # Users' paths and labels are text, never markup.
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = console.is_terminal
        self._brief = brief or self._live
        name = Column(no_wrap=True, overflow="ellipsis", max_width=console.width // 3)
        bar = [BarColumn(12)] if console.width >= 70 else []  # the numbers matter more
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=name),
            *bar,
            TaskProgressColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=console,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        self._all = self._bars.add_task(noun, total=total, text=f"0 of {total}")

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._bars.stop()

    def start(self, job: Job, short_name: str) -> None:
        """Give the job a bar."""
        self._short_names[job.name] = short_name
        self._tasks[job.name] = self._bars.add_task(
            short_name, total=job.values["steps"], text="starting"
        )

    def advance(self, job: Job, step: int, mean_return: float | None) -> None:
        text = f"step {step:,}  return {format_score(mean_return)}"
        self._bars.update(self._tasks[job.name], completed=step, text=text)

    def relay(self, job: Job, lines: Sequence[str]) -> None:
        """Show what the job has printed."""
        for line in lines:
            if not (self._brief and (_ROUTINE.match(line) or line in self._notes)):
                self.say(f"[{self._short_names[job.name]}] {line}")
            if evaluating := _EVALUATING.match(line):
                self._bars.update(self._tasks[job.name], text=evaluating[1])
            if line.startswith("Note: "):
                self._notes.add(line)

    def end(self, job: Job) -> None:
        """Take the job's bar away."""
        self._bars.remove_task(self._tasks.pop(job.name))

    def count(self, ended: int, remark: str = "") -> None:
        """Move the bar of the whole."""
        self._bars.update(self._all, completed=ended, text=f"{ended} of {self._total}{remark}")

    def say(self, line: str) -> None:
        """Print a line above the bars."""
        if self._live:
            self._bars.console.print(line, soft_wrap=True)
        else:
            show(line, sys.stderr)


def short_names(jobs: Sequence[Job]) -> dict[str, str]:
    """What stands before each job's lines: its name if all are short, or else its number."""
    if all(len(job.name) <= _LONGEST_PREFIX for job in jobs):
        return {job.name: job.name for job in jobs}
    return {job.name: f"job {number}" for number, job in enumerate(jobs, 1)}


def print_table(results: Mapping[str, JobResult]) -> None:
    """Print each job's status and final return, and the cause of each failure."""
    width = max(map(len, ["job", *results]))
    show(f"{'job':<{width}}  {'status':<11}  {'step':>11}  final return")
    for name, result in results.items():
        step = "-" if result.step is None else f"{result.step:,}"
        show(f"{name:<{width}}  {result.status:<11}  {step:>11}  {format_score(result.score):>12}")
    for name, result in results.items():
        if result.cause:
            show(f"Error in {name}: {result.cause}", sys.stderr)
