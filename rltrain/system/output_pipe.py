"""Carries all that a child process prints, also from native code, to its parent."""

import os
import sys
from multiprocessing import connection
from typing import Any

if sys.platform == "win32":
    import _winapi
    import msvcrt

_CAPACITY = 1 << 20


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
        """Close the parent's end."""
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
