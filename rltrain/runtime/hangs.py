"""Notices an env that hangs while a stop waits for it."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

LEAST_PATIENCE = 10.0  # seconds
_LOOKS_IN_THAT_TIME = 20
_ENV_CODE = "rltrain.envs."  # every call to an env, or wait for a worker, is made from there


class HangWatch:
    """Looks at the main thread's stack from another thread, so it costs an env step nothing."""

    def __init__(self, is_wanted: Callable[[], object], on_hang: Callable[[], None]) -> None:
        """`on_hang` is called if one call to an env outlasts `patience` while `is_wanted()`."""
        self._is_wanted, self._on_hang = is_wanted, on_hang
        self.patience = LEAST_PATIENCE

    def allow_for(self, seconds: float) -> None:
        """Have more patience with envs that are known to take this long."""
        self.patience = max(self.patience, 2 * seconds)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch until the block ends."""
        ended = threading.Event()
        thread = threading.Thread(target=self._watch, args=(ended,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _watch(self, ended: threading.Event) -> None:
        call, since = None, 0.0
        while not ended.wait(LEAST_PATIENCE / _LOOKS_IN_THAT_TIME):
            current = _current_env_call() if self._is_wanted() else None
            if current is None or current is not call:
                call, since = current, time.monotonic()
            elif time.monotonic() - since > self.patience:
                call = None
                self._on_hang()


def _current_env_call() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and not str(frame.f_globals.get("__name__")).startswith(_ENV_CODE):
        frame = frame.f_back
    return frame
