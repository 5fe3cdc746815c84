"""Starts `multiprocessing` children in the fastest way that is safe on this system.

On Linux each is forked from a server that has done its imports and nothing else. Windows cannot
fork, and macOS's own libraries may crash after a fork, so there each child imports for itself.
"""

import atexit
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

from rltrain.system.signals import blocking_stop_signals

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"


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
