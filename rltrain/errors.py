"""The errors that reach the user as a message instead of our traceback, and notices."""

import difflib
import errno
import importlib
from collections.abc import Callable, Iterable
from typing import Any

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # a full disk, quota or file

Notify = Callable[[str], None]  # tells the user of something that does not stop the run


def ignore(notice: str) -> None:
    """The `Notify` for where nobody listens."""


class BadInput(ValueError):
    """Something the user gave is wrong. The message holds the cause and the fix."""


class SeveralValues(BadInput):
    """A key has the values of a sweep, in a command that is none. Only training can become one."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.advice = "To run each of them, add -m."

    def __str__(self) -> str:
        return f"{self.args[0]} {self.advice}"


class RunFailure(RuntimeError):
    """The run cannot go on. If the user's code raised, that error is the `__cause__`."""

    def last_line_of_cause(self) -> str:
        """The user's own error, which from a worker is the end of a traceback."""
        return str(self.__cause__ or "").strip().rpartition("\n")[2]


class EnvFailure(RunFailure):
    """An env has raised, died, hung or given NaN. What was learned before is sound."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the run without a save."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def import_extra(module: str, extra: str) -> Any:
    """Import a module that only `extra` installs, or raise `BadInput` with the command for it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise BadInput(f"This needs the package {module}. {install_hint(extra)}") from None


def install_hint(extra: str) -> str:
    return f'In the folder of rltrain\'s source, run: pip install ".[{extra}]"'


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.6)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or all of them if none is near."""
    choices = sorted(choices)
    if match := nearest(word, choices):
        return f"Did you mean {match}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
