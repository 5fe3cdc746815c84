"""On Windows, a file that another program has open cannot be replaced or removed."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

T = TypeVar("T")

OPEN_FILES_ARE_LOCKED = sys.platform == "win32"
_SECONDS_UNTIL_NOTICE = 2  # a virus scanner or `rltrain ls` is done by then; a spreadsheet is not
_SECONDS_OF_PATIENCE = 600


def when_free(path: Path, action: Callable[[], T]) -> T:
    """Do `action`, which uses `path`. Wait and try again while another program locks that file."""
    started, noticed = time.monotonic(), False
    while True:
        try:
            return action()
        except PermissionError:
            waited = time.monotonic() - started
            may_be_open = OPEN_FILES_ARE_LOCKED and path.is_file() and os.access(path, os.W_OK)
            if not may_be_open or waited > _SECONDS_OF_PATIENCE:
                raise
        if waited > _SECONDS_UNTIL_NOTICE and not noticed:
            print(f"Note: Another program has {path} open. Close it to go on.", file=sys.stderr)
            noticed = True
        time.sleep(0.02)


def hold_open(path: Path) -> BinaryIO | None:
    """A way to read the file even after it is deleted or replaced. Windows has none."""
    return None if OPEN_FILES_ARE_LOCKED else path.open("rb", buffering=0)
