"""Child processes that start at once, show their output and never outlive their parent.

Each is forked from a server that has imported torch and done nothing else. So a sweep pays for
that import once, and a child inherits no threads, CUDA context or state of another job.
"""

import atexit
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

from hydra.core.utils import env_override

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SECONDS_TO_SAVE = 10.0  # for a job whose parent has died
_LONGEST_LINE = 1 << 16

_context = multiprocessing.get_context("forkserver")


def start_server() -> None:
    """Returns at once, so the caller can compose configs while the server imports."""
    _context.set_forkserver_preload(["rltrain.sweeps.preload"])
    # The server would otherwise import from the working directory first.
    search_path = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with env_override(search_path):
        for helper in (resource_tracker, forkserver):
            with _blocking_stop_signals():  # inherited, so a signal to our whole group spares them
                helper.ensure_running()


@atexit.register
def _end_server() -> None:
    """It holds our output open, and would take seconds to finish importing or to unload torch."""
    if pid := getattr(forkserver._forkserver, "_forkserver_pid", None):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Child:
    """Runs a function of `worker`, which gets `arguments` and a function to send messages."""

    def __init__(self, task: str, arguments: Sequence[Any], environment: Mapping[str, str]) -> None:
        start_server()
        self._messages, message_end = _context.Pipe(duplex=False)
        self._output, output_end = _context.Pipe(duplex=False)
        os.set_blocking(self._output.fileno(), False)
        self.open_pipes = [self._messages, self._output]
        self._unfinished_line = b""
        self.process = _context.Process(
            target=_run,
            args=(task, arguments, {**os.environ, **environment}, message_end, output_end),
        )
        with message_end, output_end:
            self.process.start()

    def read(self) -> tuple[list[str], list[Any], bool]:
        """The lines and the messages that have come, and whether the child has ended."""
        ended = not self.process.is_alive()  # asked first, so that its last words are read
        messages = []
        try:
            while self._messages in self.open_pipes and self._messages.poll():
                messages.append(self._messages.recv())
        except (EOFError, OSError):
            self.open_pipes.remove(self._messages)
        with suppress(BlockingIOError):
            data = os.read(self._output.fileno(), 1 << 20)  # more than a pipe holds
            self._unfinished_line += data
            if not data and self._output in self.open_pipes:
                self.open_pipes.remove(self._output)
        *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
        if self._unfinished_line and (ended or len(self._unfinished_line) > _LONGEST_LINE):
            lines, self._unfinished_line = [*lines, self._unfinished_line], b""
        return [line.decode(errors="replace") for line in lines], messages, ended

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.process.close()
        self._messages.close()
        self._output.close()


def wait_for_any(children: Sequence[Child], seconds: float | None = None) -> None:
    pipes = [pipe.fileno() for child in children for pipe in child.open_pipes]
    wait([*pipes, *(child.process.sentinel for child in children)], seconds)


@contextmanager
def _blocking_stop_signals() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _run(
    task: str,
    arguments: Sequence[Any],
    environment: dict[str, str],
    messages: Connection,
    output: Connection,
) -> None:
    os.environ.clear()
    os.environ.update(environment)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):  # the parent draws the progress bars
        os.environ.pop(name, None)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.stdout = sys.stderr = os.fdopen(
        2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )
    multiprocessing.set_start_method(None, force=True)  # as in a run that was started alone
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def send(message: Any) -> None:
        with suppress(BrokenPipeError):
            messages.send(message)

    getattr(importlib.import_module("rltrain.cli.sweeps.worker"), task)(*arguments, send)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os.kill(os.getpid(), signal.SIGKILL)
