"""Requests to stop a run cleanly: signals, the `stop` file and the time limit."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import psutil

from rltrain.errors import Interrupted
from rltrain.system.files import when_free
from rltrain.system.signals import STOP_SIGNALS

TRY_AGAIN = 75  # EX_TEMPFAIL


@dataclass(frozen=True)
class Stop:
    reason: str
    exit_status: int


class StopRequests:
    def __init__(self, time_limit: float | None, started: float | None = None) -> None:
        """`time_limit` is in seconds from `started`, by default the start of this process."""
        self._deadline = time_limit and (started or psutil.Process().create_time()) + time_limit
        self._stop_file: str | None = None
        self._stop: Stop | None = None

    def watch(self, stop_file: Path) -> None:
        """From now on a signal waits for `poll`. Until now there was nothing to save."""
        self._stop_file = str(stop_file)

    def request(self, reason: str, exit_status: int = TRY_AGAIN) -> None:
        self._stop = self._stop or Stop(reason, exit_status)

    def poll(self) -> Stop | None:
        if self._stop is None:
            if self._stop_file and os.access(self._stop_file, os.F_OK):  # `exists` is slower
                file = Path(self._stop_file)
                when_free(file, lambda: file.unlink(missing_ok=True))
                self._stop = Stop("the stop file", TRY_AGAIN)
            elif self._deadline and time.time() >= self._deadline:
                self._stop = Stop("time_limit", TRY_AGAIN)
        return self._stop

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = STOP_SIGNALS if on_main_thread else ()
        previous = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        stop = Stop(signal.Signals(number).name, 128 + number)
        second_ctrl_c = number == signal.SIGINT and self._stop == stop
        if second_ctrl_c or self._stop_file is None:
            raise Interrupted(number)
        self._stop = stop
