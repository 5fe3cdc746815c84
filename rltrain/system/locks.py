"""A lock on a folder that ends with its process, also where the file system has no `flock`.

There the holder keeps renewing a lease file instead, and another node takes over once it stops.
"""

import os
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import LeaseCompromise, SoftFileLease, Timeout, lock_descriptor, unlock_descriptor

LEASE_SECONDS = 60.0  # every process has to use the same
_RENEWALS_IN_A_LEASE = 20
_SECONDS_FOR_A_LOOK = 0.5  # `is_held` takes the lock too, for some microseconds


class Lock:
    """A lock between processes, by way of the file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path, self._lease_path = path, path.with_name(f"{path.name}.lease")
        self._release = ExitStack()

    def acquire(self) -> None:
        """Take the lock, or raise `filelock.Timeout` if a live process holds it."""
        deadline = time.monotonic() + _SECONDS_FOR_A_LOOK
        while not self._try_to_acquire():
            if time.monotonic() > deadline:
                raise Timeout(str(self._path))
            time.sleep(0.01)

    def release(self, remove_file: bool = False) -> None:
        # A file that is removed once it is free may be another's by then. Windows cannot remove
        # an open file, which is why it is safe to do so afterwards there.
        if sys.platform == "win32":
            self._release.close()
        if remove_file:
            with suppress(OSError):
                self._path.unlink()
        self._release.close()

    def is_held(self) -> bool:
        """Whether a live process holds the lock; True if there is no telling. Writes nothing."""
        with suppress(OSError):
            return time.time() - self._lease_path.stat().st_mtime < LEASE_SECONDS
        try:
            # NFS locks only a file that is open for writing.
            with self._path.open("r+b" if os.access(self._path, os.W_OK) else "rb") as file:
                if got_it := _flock(file):
                    unlock_descriptor(file.fileno())
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return got_it is False or (got_it is None and not os.access(self._path, os.W_OK))

    def _try_to_acquire(self) -> bool:
        with ExitStack() as release:
            file = release.enter_context(self._path.open("ab"))
            got_it = _flock(file)
            if got_it is None:
                release.callback(self._take_lease().release)
            elif got_it and os.fstat(file.fileno()).st_nlink:  # else the last holder removed it
                release.callback(unlock_descriptor, file.fileno())
            else:
                return False
            self._release = release.pop_all()
        return True

    def _take_lease(self) -> SoftFileLease:
        """Waits until the holder, if any, has renewed its lease or has let it run out."""
        lease = SoftFileLease(
            self._lease_path,
            lease_duration=LEASE_SECONDS,
            heartbeat_interval=LEASE_SECONDS / _RENEWALS_IN_A_LEASE,
            on_compromise=_quit_without_saving,
        )
        with suppress(Timeout):
            lease.acquire(blocking=False)
            return lease
        print(
            f"Waiting up to {LEASE_SECONDS:.0f} s to see whether the process that holds "
            f"{self._path.parent} is alive.",
            file=sys.stderr,
        )
        first = self._renewed_at()
        lease.acquire(
            timeout=2 * LEASE_SECONDS, cancel_check=lambda: self._renewed_at() not in (first, None)
        )
        return lease

    def _renewed_at(self) -> int | None:
        with suppress(FileNotFoundError):
            return self._lease_path.stat().st_mtime_ns
        return None


def _flock(file: BinaryIO) -> bool | None:
    """Whether we got the system's lock on `file`, or None if its file system has no locks."""
    try:
        return lock_descriptor(file.fileno(), blocking=False)
    except OSError:  # ENOSYS on Lustre, ENOLCK on NFS without its lock service, and others
        return None


def _quit_without_saving(loss: LeaseCompromise) -> None:
    """After a long suspension, say. One more write could damage the work of the new holder."""
    try:
        print(
            f"Error: This process lost its lease on {Path(loss.lock_file).parent} ({loss.reason}), "
            "so it ends without saving. Resume the run, unless another process has done so.",
            file=sys.stderr,
            flush=True,
        )
    finally:
        os._exit(1)
