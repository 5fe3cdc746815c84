"""A process's hold on its run folder, which lasts if the folder is moved or deleted."""

import itertools
from pathlib import Path

from rltrain.errors import RunFailure
from rltrain.system.anchor import Anchor
from rltrain.system.locks import Lock

LOCK_FILE = ".lock"


class Claim:
    """Locks the folder at `path`, or raises `filelock.Timeout`."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock(path / LOCK_FILE)
        self._anchor = Anchor(path)
        try:
            self._lock.acquire()
        except BaseException:
            self._anchor.close()
            raise

    def is_in_place(self) -> bool:
        """Whether `path` still leads to the folder."""
        return self._anchor.is_at(self.path)

    def follow(self) -> bool:
        """Point `path` at the folder that was moved. False if it is nowhere to be found."""
        found = self._anchor.find()
        self.path = found or self.path
        return found is not None

    def renewed(self) -> "Claim":
        """The claim on a new folder in place of this lost one, or beside it if another is there."""
        for attempt in itertools.count():
            ending = {0: "", 1: "-recovered"}.get(attempt, f"-recovered-{attempt}")
            path = self.path.with_name(self.path.name + ending)
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not (isinstance(error, FileExistsError) and error.filename == str(path)):
                    raise RunFailure(
                        f"The run's folder {self.path} is gone, and cannot be made again: "
                        f"{error.strerror}. If it comes back, resume the run."
                    ) from None
        claim = Claim(path)
        self.release()
        return claim

    def release(self, remove_file: bool = False) -> None:
        """Give the folder up."""
        self._lock.release(remove_file and self.is_in_place())
        self._anchor.close()
