"""Notices and progress, on standard error and in `train.log`."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, cast

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rltrain.runs.folder import RunFolder
from rltrain.system.console import OutlivingItsReader
from rltrain.system.failures import scrubbed

SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_FRAMES = 0.2
_NARROWEST, _WIDEST = 6, 20  # columns of the bar itself


class Terminal:
    """Talks to the user, and goes on when nobody listens any more."""

    def __init__(self, quiet: bool = False) -> None:
        # Ctrl-C also ends a `| tee`, and a dropped connection ends the terminal.
        file = cast(IO[str], sys.stderr and OutlivingItsReader(sys.stderr))
        # Users' paths and labels are text, never markup.
        self._console = Console(
            file=file, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._folder: RunFolder | None = None
        self._unlogged: list[str] = []
        self._noticed: set[str] = set()
        self._bar: Bar | None = None
        self._share: float | None = None  # of the training that is done, if there is any
        self._total, self._next_learning_line = 0, 0.0

    def log_to(self, folder: RunFolder) -> None:
        """Copy all lines to the folder's `train.log`, those from before this call too."""
        self._folder = folder
        self._flush_log()

    def log(self, text: str) -> None:
        """Write to the log only."""
        text = scrubbed(text)
        self._unlogged += [f"{time.strftime('%F %T')} {line}\n" for line in text.splitlines()]
        self._flush_log()

    def say(self, text: str, style: str | None = None) -> None:
        """Write to the terminal and to the log."""
        self._console.print(scrubbed(text), style=style)
        self.log(text)

    def notify(self, notice: str) -> None:
        """Say something that the user may want to act on, once."""
        if notice not in self._noticed:
            self._noticed.add(notice)
            self.say(f"Note: {notice}", "yellow")

    @contextmanager
    def building(self) -> Iterator[None]:
        """While compiled code is built."""
        started = time.monotonic()
        self.say("Building compiled code. This can take a minute; device.compile=false skips it.")
        with self._console.status("building") if self._console.is_terminal else nullcontext():
            yield
        self.say(f"Built in {time.monotonic() - started:.0f} s.")

    @contextmanager
    def showing_progress(self, step: int, total: int) -> Iterator[None]:
        """While the run trains from `step` to `total`: a bar, or for a pipe a line now and then."""
        self._total, self._first_step, self._started = total, step, time.monotonic()
        self._share, self._texts = min(step / total, 1.0), [""]
        self._next_line = self._started
        self._bar = Bar(self._console) if self._console.is_terminal else None
        with self._bar or nullcontext():
            self._draw()
            yield
        self._bar = None

    def progress_is_due(self, step: int) -> bool:
        """Whether `show_progress` would show anything."""
        has_a_frame = self._bar is not None and self._bar.is_due()
        return has_a_frame or step >= self._total or time.monotonic() >= self._next_line

    def show_progress(self, step: int, mean_return: float | None) -> None:
        now = time.monotonic()
        speed = (step - self._first_step) / max(now - self._started, 1e-9)
        left = f"{timedelta(seconds=round((self._total - step) / speed))} left"
        score = f"return {format_score(mean_return)}"
        self._share = step / self._total
        self._texts = [
            f"step {step:,}  {score}  {speed:,.0f} steps/s  {left}",
            f"step {abbreviated(step)}  {score}  {abbreviated(speed)}/s  {left}",
            f"{abbreviated(step)}  {score}  {left}",
            f"{score}  {left}",
            score,
        ]
        self._draw()
        if step >= self._total or now >= self._next_line:
            (self.log if self._bar else self.say)(f"{self._share:4.0%}  {self._texts[0]}")
            self._next_line = now + SECONDS_BETWEEN_LINES

    def log_learning(self, step: int, metrics: Mapping[str, float]) -> None:
        """Write the algorithm's losses and the like to the log, now and then and at the end."""
        if metrics and (step >= self._total or time.monotonic() >= self._next_learning_line):
            values = ", ".join(f"{name} {value:.3g}" for name, value in metrics.items())
            self.log(f"Learning at step {step:,}: {values}")
            self._next_learning_line = time.monotonic() + SECONDS_BETWEEN_LINES

    @contextmanager
    def evaluating(self, what: str) -> Iterator[Callable[[int, int], None]]:
        """Gives a function that shows how many episodes have finished, and of how many."""
        own_bar = None
        if self._console.is_terminal and not self._bar:
            own_bar = Bar(self._console, transient=True)
        bar, started = self._bar or own_bar, time.monotonic()
        next_line = started + SECONDS_BETWEEN_LINES

        def report(finished: int, wanted: int) -> None:
            nonlocal next_line
            now = time.monotonic()
            if not (bar.is_due() if bar else now >= next_line):
                return
            # The clock moves even while long episodes keep the count still.
            count = f"{finished} of {wanted} episodes, {now - started:.0f} s"
            share = finished / wanted if self._share is None else self._share
            if bar:
                bar.show(share, [f"{what}: {count}", f"eval {count}", f"eval {finished}/{wanted}"])
            else:
                self.say(f"{share:4.0%}  {what}: {count}")
                next_line = now + SECONDS_BETWEEN_LINES

        with own_bar or nullcontext():
            yield report
        self._draw()

    def _draw(self) -> None:
        if self._bar and self._share is not None:
            self._bar.show(self._share, self._texts)

    def _flush_log(self) -> None:
        if folder := self._folder:
            folder.write(lambda: self._append_to(folder.path / "train.log"))

    def _append_to(self, path: Path) -> None:
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(self._unlogged)
        self._unlogged.clear()


def short_name(field: str) -> str:
    """What a field of an evaluation is called in a tag or a line: `success_rate` is `success`."""
    return field.removesuffix("_mean" if field.endswith("_mean") else "_rate")


def format_score(value: float | None) -> str:
    """A score with about three digits, or a dash for none."""
    if value is None:
        return "-"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def further_fields(scores: Mapping[str, Any]) -> list[str]:
    """The numeric fields of an evaluation beside its return: the length, a cost, a logged key."""
    known = ("step", "episodes", "return_mean", "return_std")
    return [name for name, x in scores.items() if name not in known and isinstance(x, int | float)]


def format_scores(scores: dict[str, Any]) -> str:
    """An evaluation in one line."""
    count, deviation = scores["episodes"], scores["return_std"]
    spread = f" ± {format_score(deviation)}" if deviation else " (the same in every episode)"
    parts = [f"return {format_score(scores['return_mean'])}{spread * (count > 1)}"]
    parts += [f"{short_name(name)} {format_score(scores[name])}" for name in further_fields(scores)]
    by_task = ", ".join(format_score(task["return_mean"]) for task in scores.get("tasks", []))
    ending = f" (by task: {by_task})" if by_task else ""
    return f"{', '.join(parts)}, over {count} episode{'s' * (count > 1)}{ending}"


class Bar(Live):
    """Shown while it is entered. A `transient` one leaves nothing behind."""

    def __init__(self, console: Console, transient: bool = False) -> None:
        super().__init__(
            console=console, auto_refresh=False, transient=transient, redirect_stdout=False
        )
        self._next_frame = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_frame

    def show(self, share: float, texts: Sequence[str]) -> None:
        """Draw the bar with the first of `texts` that fits. They get shorter one by one."""
        percent = f"{share:4.0%}"
        room = self.console.width - len(percent) - 2  # a space on each side of it
        text = next((each for each in texts if len(each) + _NARROWEST <= room), texts[-1])
        width = min(_WIDEST, max(room - len(text), 1))
        line = Table.grid(padding=(0, 1))
        words = Text(f"{percent} {text}", no_wrap=True, overflow="crop")
        line.add_row(ProgressBar(total=1, completed=share, width=width), words)
        self.update(line, refresh=True)
        self._next_frame = time.monotonic() + _SECONDS_BETWEEN_FRAMES


def abbreviated(count: float) -> str:
    """A count in at most five characters, such as 12.3k."""
    for unit in ("", "k", "M"):
        if count < 999.5:
            return f"{count:.3g}{unit}" if unit else f"{count:.0f}"
        count /= 1000
    return f"{count:.3g}G"
