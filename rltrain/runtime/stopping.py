"""Requests to stop a run cleanly: signals, the `stop` file and the time limit."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import psutil

from rltrain.errors import Interrupted
from rltrain.runtime.hangs import HangWatch
from rltrain.system.files import when_free
from rltrain.system.signals import heeded

TRY_AGAIN = 75  # EX_TEMPFAIL
_LOOK_EVERY = 0.02  # seconds between looks for the file; one may cost more than an env step


@dataclass(frozen=True)
class Stop:
    """Why a run stops early."""

    reason: str
    exit_status: int


class Stopped(Exception):
    """Ends the training or an evaluation, at a point from which the run can be saved."""


class StopRequests:
    """Collects the requests, so that the run can stop at a moment when it can be saved."""

    def __init__(self, time_limit: float | None, started: float | None = None) -> None:
        """`time_limit` is in seconds from `started`, by default the start of this process."""
        self._deadline = time_limit and (started or psutil.Process().create_time()) + time_limit
        self._stop_file: str | None = None
        self._stop: Stop | None = None
        self._next_look, self.hangs = 0.0, HangWatch(self._is_waiting)

    def watch(self, stop_file: Path) -> None:
        """From now on a signal waits for `poll`. Until now there was nothing to save."""
        self._stop_file = str(stop_file)

    def request(self, reason: str, exit_status: int = TRY_AGAIN) -> None:
        """Ask for a stop, unless one has been asked for."""
        self._stop = self._stop or Stop(reason, exit_status)

    def poll(self) -> Stop | None:
        """The stop that has been asked for, if any."""
        if self._stop is None:
            if self._stop_file and self._is_time_to_look() and os.access(self._stop_file, os.F_OK):
                file = Path(self._stop_file)
                when_free(file, lambda: file.unlink(missing_ok=True))
                self.request("the stop file")
            elif self._deadline and time.time() >= self._deadline:
                self.request("time_limit")
        return self._stop

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """In here, a stop signal is a request, and `hangs` watches. Only on the main thread."""
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in heeded():
                    restore.callback(signal.signal, number, signal.signal(number, self._on_signal))
                restore.enter_context(self.hangs.watching())
            yield

    def _is_time_to_look(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look = now + _LOOK_EVERY
        return True

    def _is_waiting(self) -> bool:
        """Like `poll`, but it changes nothing, so another thread may call it."""
        late = self._deadline and time.time() >= self._deadline
        return bool(self._stop_file and (self._stop or late or os.access(self._stop_file, os.F_OK)))

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.hangs.raise_if_hung()
        stop = Stop(signal.Signals(number).name, 128 + number)
        second_ctrl_c = number == signal.SIGINT and self._stop == stop
        if second_ctrl_c or self._stop_file is None:
            raise Interrupted(number)
        self._stop = stop


@contextmanager
def timing_envs(timeout: str | None) -> Iterator[None]:
    """`env.timeout` for a command that plays envs and has nothing to save."""
    stops = StopRequests(None)
    with stops.catching_signals(), stops.hangs.timing(timeout):
        yield
