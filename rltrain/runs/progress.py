"""A progress bar that stays on one line, and says as much as the terminal has room for."""

import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_SECONDS_BETWEEN_FRAMES = 0.2
_NARROWEST, _WIDEST = 6, 20  # columns of the bar itself


class Bar:
    """Shown while it is entered. A `transient` one leaves nothing behind."""

    def __init__(self, console: Console, transient: bool = False) -> None:
        self._console = console
        self._live = Live(
            console=console, auto_refresh=False, transient=transient, redirect_stdout=False
        )
        self._next_frame = 0.0

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def is_due(self) -> bool:
        """Whether it is time for a new frame."""
        return time.monotonic() >= self._next_frame

    def show(self, share: float, texts: Sequence[str]) -> None:
        """Draw the bar with the first of `texts` that fits. They get shorter one by one."""
        percent = f"{share:4.0%}"
        room = self._console.width - len(percent) - 2  # a space on each side of it
        text = next((each for each in texts if len(each) + _NARROWEST <= room), texts[-1])
        width = min(_WIDEST, max(room - len(text), 1))
        line = Table.grid(padding=(0, 1))
        words = Text(f"{percent} {text}", no_wrap=True, overflow="crop")
        line.add_row(ProgressBar(total=1, completed=share, width=width), words)
        self._live.update(line, refresh=True)
        self._next_frame = time.monotonic() + _SECONDS_BETWEEN_FRAMES


def abbreviated(count: float) -> str:
    """A count in at most five characters, such as 12.3k."""
    for unit in ("", "k", "M"):
        if count < 999.5:
            return f"{count:.3g}{unit}" if unit else f"{count:.0f}"
        count /= 1000
    return f"{count:.3g}G"
