"""Ends a call to an env that hangs in this process, or that holds up a stop.

Another thread looks at the main thread's stack, so this costs an env step nothing.
"""

import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from rltrain.config.options import seconds
from rltrain.errors import EnvFailure, Interrupted
from rltrain.system.signals import signal_self

LEAST_PATIENCE = 10.0  # seconds
SECONDS_TO_START = 120  # on top of the timeout: imports on a cluster's file system are slow
_LOOKS_IN_THAT_TIME = 40
_ENV_CODE = "rltrain.envs."  # every call to an env, or wait for a worker, is made from there
# The modules there that step and reset an env. The others make one, or do work of our own.
_STEPPING = (
    *("vector.serial", "vector.batched", "vector.foreign", "vector.atari"),
    *("wrappers.", "agents.", "logged", "masks"),
)
_WAITING = "vector.worker"  # workers have their own clocks


class EnvHangs(Interrupted):
    """A stop has given up waiting for an env, so the round cannot be finished."""


class _TimedOut(BaseException):
    """Not an `Exception`, which an env that retries for ever would catch."""


def hung(what: str, timeout: str) -> EnvFailure:
    return EnvFailure(
        f"{what} for longer than env.timeout={timeout}. If the env is only slow, raise that."
    )


class HangWatch:
    """Interrupts the main thread with SIGTERM, whose handler has to call `raise_if_hung`."""

    def __init__(self, a_stop_waits: Callable[[], bool]) -> None:
        self._a_stop_waits = a_stop_waits
        self.patience = LEAST_PATIENCE  # with one call to an env, while a stop waits for it
        self._timeout: float | None = None
        self._error: BaseException | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()
        with ExitStack() as cleanup:
            thread = threading.Thread(target=self._watch, args=[ended], daemon=True)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(ended.set)
            yield

    @contextmanager
    def timing(self, timeout: str | None) -> Iterator[None]:
        """In here, a call to an env that lasts longer than `timeout` raises `EnvFailure`."""
        before, self._timeout = self._timeout, seconds(timeout) if timeout else None
        try:
            yield
        except _TimedOut as error:
            where = TimeoutError("it hung here").with_traceback(error.__traceback__)
            raise hung("An env hung", str(timeout)) from where
        finally:
            self._timeout = before

    def allow_for_envs(self, seconds: float) -> None:
        """Have more patience with envs that are known to take this long."""
        self.patience = max(self.patience, 2 * seconds)

    def raise_if_hung(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def _watch(self, ended: threading.Event) -> None:
        """It counts looks and not time, which would go on while the process is suspended."""
        call, lasted, held_up, pause = None, 0.0, 0.0, LEAST_PATIENCE / _LOOKS_IN_THAT_TIME
        while not ended.wait(pause):
            before, call = call, _current_env_call()
            if call is None or call is not before:
                lasted = held_up = 0.0
                continue
            lasted, held_up = lasted + pause, held_up + pause * self._a_stop_waits()
            if held_up > self.patience:
                self._error = EnvHangs(signal.SIGTERM)
            elif self._is_too_long(call, lasted):
                self._error = _TimedOut()
            else:
                continue
            call = None
            signal_self(signal.SIGTERM)

    def _is_too_long(self, call: FrameType, lasted: float) -> bool:
        module, timeout = call.f_globals["__name__"].removeprefix(_ENV_CODE), self._timeout
        if timeout is None or module.startswith(_WAITING):
            return False
        return lasted > timeout + (0 if module.startswith(_STEPPING) else SECONDS_TO_START)


def _current_env_call() -> FrameType | None:
    # Python 3.11 may collect garbage while it makes a frame. A callback, such as JAX's, then lets
    # the main thread run on, and leaves the frame pointing at freed memory.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while frame and not str(frame.f_globals.get("__name__")).startswith(_ENV_CODE):
            frame = frame.f_back
        return frame
    finally:
        if was_collecting:
            gc.enable()
