"""A sweep's child processes, which show their output and never outlive their parent.

A child inherits no threads, CUDA context or state of another job.
"""

import importlib
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from rltrain.config.references import resolved
from rltrain.system.children import OutputPipe, preload, print_into, start_child
from rltrain.system.lifeline import end_with_parent
from rltrain.system.signals import defer_stop_signals

_SECONDS_TO_SAVE = 10.0  # for a job whose parent has died
_SECONDS_BETWEEN_POLLS = 0.1
_LONGEST_LINE = 1 << 16


def start_server() -> None:
    """Import torch once for all children, where they can be forked.

    Returns at once, so the caller can compose configs meanwhile.
    """
    preload("rltrain.sweeps.preload")


class Child:
    """Runs a function of `worker`, which gets `arguments` and a function to send messages."""

    def __init__(self, task: str, arguments: Sequence[Any], environment: Mapping[str, str]) -> None:
        start_server()
        own = resolved(environment, "hydra.job.env_set")
        variables = os.environ | {name: str(value) for name, value in own.items()}
        self._messages, message_end = Pipe(duplex=False)
        lifeline_end, self._lifeline = Pipe(duplex=False)
        self._output, self._unfinished_line = OutputPipe(), b""
        with message_end, lifeline_end, self._output.child_end as output_end:
            pipes = message_end, output_end, lifeline_end
            self.process = start_child(_run, (task, arguments, variables, *pipes))

    @property
    def open_pipes(self) -> list[Any]:
        """The pipes on which something may yet come."""
        return [*self._output.waitable(), *([] if self._messages.closed else [self._messages])]

    def read(self) -> tuple[list[str], list[Any], bool]:
        """The lines and the messages that have come, and whether the child has ended."""
        ended = not self.process.is_alive()  # asked first, so that its last words are read
        messages = []
        try:
            while not self._messages.closed and self._messages.poll():
                messages.append(self._messages.recv())
        except (EOFError, OSError):
            self._messages.close()
        *lines, self._unfinished_line = (self._unfinished_line + self._output.read()).split(b"\n")
        if self._unfinished_line and (ended or len(self._unfinished_line) > _LONGEST_LINE):
            lines, self._unfinished_line = [*lines, self._unfinished_line], b""
        return [line.decode(errors="replace").removesuffix("\r") for line in lines], messages, ended

    def ask_to_stop(self) -> None:
        """The child gets SIGTERM, on which a job saves and ends."""
        with suppress(OSError):  # it has just ended
            self._lifeline.send_bytes(b"stop")

    def close(self) -> None:
        """Kill the child, unless it has ended."""
        self.process.kill()
        self.process.join()
        self.process.close()
        for pipe in (self._messages, self._output, self._lifeline):
            pipe.close()


def wait_for_any(children: Sequence[Child]) -> None:
    """Wait for a moment, or until a child may have something to `read`."""
    pipes = [pipe for child in children for pipe in child.open_pipes]
    wait([*pipes, *(child.process.sentinel for child in children)], _SECONDS_BETWEEN_POLLS)


def _run(
    task: str,
    arguments: Sequence[Any],
    environment: dict[str, str],
    messages: Connection,
    output: Connection,
    lifeline: Connection,
) -> None:
    defer_stop_signals()
    os.environ.clear()
    os.environ.update(environment)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):  # the parent draws the progress bars
        os.environ.pop(name, None)
    print_into(output)
    multiprocessing.set_start_method(None, force=True)  # as in a run that was started alone
    end_with_parent(lifeline, _SECONDS_TO_SAVE)

    def send(message: Any) -> None:
        with suppress(BrokenPipeError):
            messages.send(message)

    getattr(importlib.import_module("rltrain.sweeps.worker"), task)(*arguments, send)
