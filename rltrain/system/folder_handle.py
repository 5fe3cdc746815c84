"""Keeps track of a folder that somebody may move or delete while a process writes to it.

Windows allows neither while a file in the folder is open, as a run's lock is.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "darwin":
    import fcntl

_LONGEST_PATH_ON_MACOS = 1024


class FolderHandle:
    """Holds a folder open, so that it can be told from another one that takes its name."""

    def __init__(self, folder: Path) -> None:
        self._file = None if sys.platform == "win32" else os.open(folder, os.O_RDONLY)

    def is_at(self, path: Path) -> bool:
        """Whether `path` leads to this very folder."""
        try:
            return self._file is None or os.path.samestat(os.fstat(self._file), path.stat())
        except OSError:
            return False

    def find(self) -> Path | None:
        """Where the folder is now, or None if it is deleted or on another file system."""
        with suppress(OSError):
            if self._file is not None and self.is_at(path := _path_of(self._file)):
                return path
        return None

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)


def _path_of(file: int) -> Path:
    if sys.platform == "darwin":
        name = fcntl.fcntl(file, fcntl.F_GETPATH, bytes(_LONGEST_PATH_ON_MACOS))
        return Path(os.fsdecode(name.partition(b"\0")[0]))
    else:  # noqa: RET505 (mypy skips only a branch)
        return Path(f"/proc/self/fd/{file}").readlink()
