"""The standard streams, the display, and commands spelled for the user's shell."""

import errno
import io
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO


def accept_any_text() -> None:
    """Let the standard streams take any label or path, whatever the locale."""
    # A Windows console takes Unicode, but a pipe or a file would get the legacy code page.
    legacy = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if legacy else None, errors="backslashreplace")


@contextmanager
def surviving_a_closed_pipe(stream: IO[str]) -> Iterator[None]:
    """If a write in here finds that the reader has gone, drop all further output to `stream`."""
    try:
        yield
    except OSError as error:
        windows_spelling = sys.platform == "win32" and error.errno == errno.EINVAL
        if not (isinstance(error, BrokenPipeError) or windows_spelling):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def quoted(word: str) -> str:
    """`word`, as it has to be typed in this system's shells."""
    if sys.platform == "win32":  # cmd knows no single quotes, and PowerShell splits at a comma
        plain = re.fullmatch(r"[\w+=:./\\-]+", word)
        return word if plain else '"' + word.replace('"', '\\"') + '"'
    return shlex.quote(word)


def has_display() -> bool:
    """Whether a window can be opened. Only Linux commonly runs without a screen."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def show(line: str, stream: IO[str] | None = None) -> None:
    """Print a line at once. Ctrl-C also ends a `| tee`, which must not change how we exit."""
    stream = stream or sys.stdout
    with surviving_a_closed_pipe(stream):
        print(line, file=stream, flush=True)
