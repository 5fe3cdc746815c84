"""The standard streams, the display, and commands spelled for the user's shell."""

import errno
import io
import os
import re
import shlex
import stat
import sys
from collections.abc import Callable
from typing import IO, Any


def show(line: str, stream: IO[str] | None = None) -> None:
    """Print a line at once. Ctrl-C also ends a `| tee`, which must not change how we exit."""
    if stream := stream or sys.stdout:
        print(line, file=OutlivingItsReader(stream), flush=True)


def accept_any_text() -> None:
    """Let the standard streams take any label or path, whatever the locale."""
    # A Windows console takes Unicode, but a pipe or a file would get the legacy code page.
    legacy = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if legacy else None, errors="backslashreplace")


class OutlivingItsReader:
    """A text stream whose output is dropped once its pipe or terminal has closed."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            windows_spelling = sys.platform == "win32" and error.errno == errno.EINVAL
            # A terminal that has closed. From a file, that error is a fault of the disk.
            hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(self.fileno()).st_mode)
            if not (isinstance(error, BrokenPipeError) or windows_spelling or hung_up):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())


def outlive_readers() -> None:
    """Let no print of this process fail for a closed pipe: not ours, Hydra's or an env's."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            setattr(sys, name, OutlivingItsReader(stream))


def quoted(word: str) -> str:
    """`word`, as it has to be typed in this system's shells."""
    if sys.platform == "win32":  # cmd knows no single quotes, and PowerShell splits at a comma
        plain = re.fullmatch(r"[\w+=:./\\-]+", word)
        return word if plain else '"' + word.replace('"', '\\"') + '"'
    return shlex.quote(word)


def has_display() -> bool:
    """Whether a window can be opened. Only Linux commonly runs without a screen."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
