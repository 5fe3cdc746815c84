"""Starts `multiprocessing` children in the fastest safe way, and carries their output back."""

import atexit
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import connection, forkserver, resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

from rltrain.system.signals import blocking_stop_signals

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
if sys.platform == "win32":
    import _winapi
    import msvcrt

_CAPACITY = 1 << 20


def preload(module: str) -> None:
    """Have the fork server, if there is one, import `module`. Returns without waiting for it."""
    if START_METHOD == "forkserver":
        forkserver.set_forkserver_preload([module])
        with _like_a_child():
            forkserver.ensure_running()


def start_child(target: Callable[..., None], arguments: Sequence[Any]) -> BaseProcess:
    """Run `target` in a process whose stop signals are blocked, until it handles them."""
    context: Any = multiprocessing.get_context(START_METHOD)
    process = context.Process(target=target, args=arguments)
    with _like_a_child():
        process.start()
    return process


class OutputPipe:
    """The parent's end. The child gets `child_end`, and passes it to `print_into`."""

    def __init__(self) -> None:
        self._ended = False
        if sys.platform == "win32":  # `Pipe` would carry messages there, and not plain bytes
            ours, theirs = _winapi.CreatePipe(None, _CAPACITY)
            self._end: Any = connection.PipeConnection(ours, writable=False)
            self.child_end: Any = connection.PipeConnection(theirs, readable=False)
        else:
            self._end, self.child_end = connection.Pipe(duplex=False)
            os.set_blocking(self._end.fileno(), False)

    def waitable(self) -> list[Any]:
        """What `connection.wait` can watch for output. On Windows, it can watch nothing."""
        return [] if self._ended or sys.platform == "win32" else [self._end]

    def read(self) -> bytes:
        """What has come since the last call. It never waits."""
        try:
            if sys.platform == "win32":
                count = int(_winapi.PeekNamedPipe(self._end.fileno())[0])
                data = _winapi.ReadFile(self._end.fileno(), count)[0] if count else b""
            else:
                data = os.read(self._end.fileno(), _CAPACITY)
                self._ended = not data
        except (BlockingIOError, BrokenPipeError):
            return b""
        return data

    def close(self) -> None:
        self._end.close()


def print_into(child_end: connection.Connection) -> None:
    """Send this process's standard output and error into the pipe, as UTF-8."""
    file = child_end.fileno()
    if sys.platform == "win32":
        file = msvcrt.open_osfhandle(file, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(file, stream)
    sys.stdout = sys.stderr = os.fdopen(
        2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )


@contextmanager
def _like_a_child() -> Iterator[None]:
    """A process started in here imports from where we do, and a stop signal spares it."""
    # It would otherwise import from the working directory first.
    search_path = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    before = {name: os.environ[name] for name in search_path if name in os.environ}
    os.environ.update(search_path)
    try:
        if sys.platform != "win32":
            with blocking_stop_signals():  # on its own, since starting it unblocks some of them
                resource_tracker.ensure_running()
        with blocking_stop_signals():
            yield
    finally:
        for name in search_path:
            del os.environ[name]
        os.environ.update(before)


@atexit.register
def _end_fork_server() -> None:
    """It holds our output open, and would take seconds to finish importing or to unload torch."""
    if sys.platform != "win32" and (pid := getattr(forkserver._forkserver, "_forkserver_pid", 0)):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
