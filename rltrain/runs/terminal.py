"""Notices and progress, on standard error and in `train.log`."""

import operator
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from rltrain.system.console import OutlivingItsReader

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_FRAMES = 0.2


class Terminal:
    """Talks to the user, and goes on when nobody listens any more."""

    def __init__(self, quiet: bool = False) -> None:
        # Ctrl-C also ends a `| tee`, and a dropped connection ends the terminal.
        file = cast(IO[str], sys.stderr and OutlivingItsReader(sys.stderr))
        # Users' paths and labels are text, never markup.
        self._console = Console(
            file=file, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._log_file: Path | None = None
        self._write: Callable[[Callable[[], None]], None] = operator.call
        self._unlogged: list[str] = []
        self._noticed: set[str] = set()
        self._bar: Progress | None = None

    def log_to(
        self, path: Path, write: Callable[[Callable[[], None]], None] = operator.call
    ) -> None:
        """Copy all lines to `path`, those from before this call too. `write` makes each write."""
        self._log_file, self._write = path, write
        self._flush_log()

    def log(self, text: str) -> None:
        """Write to the log only."""
        self._unlogged += [f"{time.strftime('%F %T')} {line}\n" for line in text.splitlines()]
        self._flush_log()

    def say(self, text: str, style: str | None = None) -> None:
        """Write to the terminal and to the log."""
        self._console.print(text, style=style)
        self.log(text)

    def notify(self, notice: str) -> None:
        """Say something that the user may want to act on, once."""
        if notice not in self._noticed:
            self._noticed.add(notice)
            self.say(f"Note: {notice}", "yellow")

    @contextmanager
    def building(self) -> Iterator[None]:
        started = time.monotonic()
        self.say("Building compiled code. This can take a minute; device.compile=false skips it.")
        with self._console.status("building") if self._console.is_terminal else nullcontext():
            yield
        self.say(f"Built in {time.monotonic() - started:.0f} s.")

    @contextmanager
    def showing_progress(self, step: int, total: int) -> Iterator[None]:
        self._total, self._first_step, self._started = total, step, time.monotonic()
        self._next_line = self._next_frame = self._started
        columns = (
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
        )
        if self._console.is_terminal:
            self._bar = Progress(
                *columns, console=self._console, auto_refresh=False, redirect_stdout=False
            )
            self._task = self._bar.add_task("", total=total, completed=step)
        with self._bar or nullcontext():
            yield
        self._bar = None

    def progress_is_due(self, step: int) -> bool:
        due = min(self._next_frame, self._next_line) if self._bar else self._next_line
        return step >= self._total or time.monotonic() >= due

    def show_progress(self, step: int, mean_return: float | None) -> None:
        now = time.monotonic()
        speed = (step - self._first_step) / max(now - self._started, 1e-9)
        left = timedelta(seconds=round((self._total - step) / speed))
        score = "-" if mean_return is None else format_score(mean_return)
        text = f"step {step:,}  return {score}  {speed:,.0f} steps/s  {left} left"
        if self._bar:
            self._bar.update(self._task, completed=step, description=text, refresh=True)
            self._next_frame = now + _SECONDS_BETWEEN_FRAMES
        if step >= self._total or now >= self._next_line:
            (self.log if self._bar else self.say)(f"{step / self._total:4.0%}  {text}")
            self._next_line = now + _SECONDS_BETWEEN_LINES

    def _flush_log(self) -> None:
        self._write(self._append_to_log)

    def _append_to_log(self) -> None:
        if self._log_file:
            with self._log_file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._unlogged)
            self._unlogged.clear()


def format_score(value: float) -> str:
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def format_scores(scores: dict[str, Any]) -> str:
    """An evaluation in one line."""
    words = {"length_mean": "length", "cost_mean": "cost", "success_rate": "success"}
    parts = [f"return {format_score(scores['return_mean'])} ± {format_score(scores['return_std'])}"]
    parts += [f"{word} {format_score(scores[key])}" for key, word in words.items() if key in scores]
    by_task = ", ".join(format_score(task["return_mean"]) for task in scores.get("tasks", []))
    ending = f" (by task: {by_task})" if by_task else ""
    return f"{', '.join(parts)}, over {scores['episodes']} episodes{ending}"
