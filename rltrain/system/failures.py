"""Prints why a command or a job has failed, without the secrets that the user's code was given."""

import os
import re
import sys
import traceback
from pathlib import Path
from urllib.parse import quote, quote_plus

import rltrain
from rltrain.errors import NO_ROOM, BadInput, RunFailure
from rltrain.system.console import show

_SHORTEST = 6  # characters; a shorter text would turn up by chance

_stand_ins: dict[str, str] = {}


def print_failure(error: Exception) -> None:
    """Only the user's own code, or a bug of ours, gets a traceback."""
    if isinstance(error, RunFailure) and error.__cause__:
        _print_users_traceback(error.__cause__)
    elif isinstance(error, OSError) and error.errno in NO_ROOM:
        where = f" {error.filename}" if error.filename else ""
        error = RunFailure(
            f"Cannot write{where}: {error.strerror}. Make room, and resume: "
            "the checkpoints from before are whole."
        )
    elif not isinstance(error, BadInput | RunFailure):
        print(scrubbed("".join(traceback.format_exception(error))), end="", file=sys.stderr)
    show(scrubbed(f"Error: {error}"), sys.stderr)


def _print_users_traceback(error: BaseException) -> None:
    report = traceback.TracebackException.from_exception(error)
    ours = Path(rltrain.__file__).parent
    report.stack[:] = [
        frame
        for frame in report.stack
        if ours not in Path(frame.filename).parents and not frame.filename.startswith("<frozen")
    ]
    print(scrubbed("".join(report.format())), end="", file=sys.stderr)


def remember(secret: str, stand_in: str) -> None:
    """Have `scrubbed` replace it, unless it is a path, or a part of the one that we are in."""
    if len(secret) >= _SHORTEST and not (os.path.exists(secret) or secret in os.getcwd()):  # noqa: PTH109, PTH110 (never raises)
        in_urls = (spell(secret, errors="replace") for spell in (quote, quote_plus))
        _stand_ins.update(dict.fromkeys([secret, repr(secret)[1:-1], *in_urls], stand_in))


def remembered(stand_in: str) -> list[str]:
    """The secrets that have this stand-in."""
    return [secret for secret, own in _stand_ins.copy().items() if own == stand_in]


def scrubbed(text: str) -> str:
    """The message or traceback, without any secret that has been remembered."""
    known = _stand_ins.copy()  # a tracker's thread calls this too
    pattern = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    return re.sub(pattern, lambda found: known[found[0]], text) if known else text
