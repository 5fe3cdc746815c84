"""Requests to stop a run cleanly: signals, the `stop` file and the time limit."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import psutil

from rltrain.errors import Interrupted
from rltrain.system.files import when_free
from rltrain.system.signals import heeded, signal_self

TRY_AGAIN = 75  # EX_TEMPFAIL
LEAST_PATIENCE = 10.0  # seconds
_LOOKS_IN_THAT_TIME = 20
_ENV_CODE = "rltrain.envs."  # every call to an env, or wait for a worker, is made from there
_LOOK_EVERY = 0.02  # seconds between looks for the file; one may cost more than an env step


@dataclass(frozen=True)
class Stop:
    """Why a run stops early."""

    reason: str
    exit_status: int


class Stopped(Exception):
    """Ends the training or an evaluation, at a point from which the run can be saved."""


class EnvHangs(Interrupted):
    """A stop has given up waiting for an env, so the round cannot be finished and saved."""


class StopRequests:
    """Collects the requests, so that the run can stop at a moment when it can be saved."""

    def __init__(self, time_limit: float | None, started: float | None = None) -> None:
        """`time_limit` is in seconds from `started`, by default the start of this process."""
        self._deadline = time_limit and (started or psutil.Process().create_time()) + time_limit
        self._stop_file: str | None = None
        self._stop: Stop | None = None
        self._env_hangs, self._next_look = False, 0.0
        self.patience = LEAST_PATIENCE  # with one call to an env, while a stop waits for it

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
        """In here, a stop signal is a request. Only the main thread can catch signals."""
        with ExitStack() as restore:
            for number in heeded() if _on_main_thread() else ():
                previous = signal.signal(number, self._on_signal)
                restore.callback(signal.signal, number, previous)
            yield

    @contextmanager
    def outlasting_a_hung_env(self) -> Iterator[None]:
        """In here, `EnvHangs` ends an env call that holds up a stop. Needs `catching_signals`."""
        ended = threading.Event()
        with ExitStack() as cleanup:
            if _on_main_thread():
                thread = threading.Thread(target=self._watch_for_a_hang, args=[ended], daemon=True)
                thread.start()
                cleanup.callback(thread.join)
                cleanup.callback(ended.set)
            yield

    def allow_for_envs(self, seconds: float) -> None:
        """Have more patience with envs that are known to take this long."""
        self.patience = max(self.patience, 2 * seconds)

    def _is_time_to_look(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look = now + _LOOK_EVERY
        return True

    def _is_waiting(self) -> bool:
        """Like `poll`, but it changes nothing, so another thread may call it."""
        late = self._deadline and time.time() >= self._deadline
        return bool(self._stop_file and (self._stop or late or os.access(self._stop_file, os.F_OK)))

    def _watch_for_a_hang(self, ended: threading.Event) -> None:
        """Looks at the main thread's stack from another thread, so it costs an env step nothing."""
        call, since = None, 0.0
        while not ended.wait(LEAST_PATIENCE / _LOOKS_IN_THAT_TIME):
            current = _current_env_call() if self._is_waiting() else None
            if current is None or current is not call:
                call, since = current, time.monotonic()
            elif time.monotonic() - since > self.patience:
                call, self._env_hangs = None, True
                signal_self(signal.SIGTERM)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._env_hangs:
            self._env_hangs = False
            raise EnvHangs(number)
        stop = Stop(signal.Signals(number).name, 128 + number)
        second_ctrl_c = number == signal.SIGINT and self._stop == stop
        if second_ctrl_c or self._stop_file is None:
            raise Interrupted(number)
        self._stop = stop


def _current_env_call() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and not str(frame.f_globals.get("__name__")).startswith(_ENV_CODE):
        frame = frame.f_back
    return frame


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
