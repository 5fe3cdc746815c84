"""A fresh Python process that answers its parent's requests, and never outlives the parent.

Unlike `multiprocessing`, this imports nothing of the parent's: neither its script nor torch.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from multiprocessing import connection
from typing import Any

from rltrain.system.console import outlive_readers
from rltrain.system.lifeline import end_with_parent
from rltrain.system.signals import ignore_stop_signals

if sys.platform == "win32":
    from rltrain.system.job_object import JobObject

_MOST_HANDLES = 60  # that Windows waits for at once


class ServerProcess:
    """Runs `python -m module`, which calls `connect_to_parent` for its end of `channel`.

    The process inherits the file descriptors in `files`. What it prints goes to standard error.
    """

    def __init__(self, module: str, environment: Mapping[str, str], files: Sequence[int]) -> None:
        self.channel, their_channel = connection.Pipe()
        their_lifeline, self._lifeline = connection.Pipe(duplex=False)
        with their_channel, their_lifeline:
            ends = [their_channel.fileno(), their_lifeline.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, ends)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=2,
                **_own_group_that_inherits([*ends, *files]),
            )
        if sys.platform == "win32":
            self._job = JobObject(self._process.pid)

    def has_ended(self) -> bool:
        """A child that it has forked may still keep `channel` open."""
        return self._process.poll() is not None

    def exit_code(self) -> int:
        """Wait for the process to end."""
        return self._process.wait()

    def kill(self) -> None:
        """Kill the process, and whatever it has started."""
        if sys.platform == "win32":
            self._job.close()
            self._process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):  # macOS's answer for a zombie
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self, seconds_to_end: float) -> None:
        """Close the channel, give the process that long to end, and kill what is left."""
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds_to_end)
        self.kill()
        self._process.wait()
        self._lifeline.close()


def with_messages(processes: Collection[ServerProcess], seconds: float) -> list[ServerProcess]:
    """Those that have sent a message or died, after waiting that long at most for the first."""
    if sys.platform == "win32":
        channels = [process.channel for process in processes]
        groups = [channels[n : n + _MOST_HANDLES] for n in range(0, len(channels), _MOST_HANDLES)]
        seconds = seconds if len(groups) == 1 else min(seconds, 0.001)
        ready = [channel for group in groups for channel in connection.wait(group, seconds)]
        return [process for process in processes if process.channel in ready]
    else:  # noqa: RET505 (mypy skips only a branch)
        # `connection.wait` would build a selector at every env step.
        poll, by_file = select.poll(), {x.channel.fileno(): x for x in processes}
        for file in by_file:
            poll.register(file, select.POLLIN)
        return [by_file[file] for file, _ in poll.poll(1000 * seconds)]


def connect_to_parent() -> connection.Connection:
    """The other end of `ServerProcess.channel`. The module that is run calls this once."""
    channel, lifeline = map(int, sys.argv[1:])
    if sys.platform == "win32":
        opened: Any = connection.PipeConnection
        keep_from_children = os.set_handle_inheritable
    else:
        opened, keep_from_children = connection.Connection, os.set_inheritable
    keep_from_children(channel, False)  # or it would stay open when this process dies
    # A scheduler signals every process of a job, but the parent has yet to finish and save.
    ignore_stop_signals()
    outlive_readers()
    end_with_parent(opened(lifeline, writable=False))
    return opened(channel)


def _own_group_that_inherits(files: list[int]) -> dict[str, Any]:
    """Options of `Popen`. A group of its own keeps Ctrl-C away, and can be killed as one."""
    if sys.platform == "win32":
        for handle in files:
            os.set_handle_inheritable(handle, True)
        return {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": files}),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    return {"pass_fds": files, "start_new_session": True}
