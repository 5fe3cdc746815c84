"""Memory that a process shares with its children. Nothing is left behind, even after a kill.

`multiprocessing.shared_memory` needs a name under /dev/shm, which a container keeps small and
macOS keeps short, and it needs one more process to remove that name.
"""

import mmap
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

Address = int | str  # a file descriptor, or on Windows the name of a mapping


@contextmanager
def new_shared_memory() -> Iterator[tuple[Address, list[int]]]:
    """Its address, and the files that a child has to inherit. Map it inside the block."""
    if sys.platform == "win32":
        yield f"rltrain-{uuid.uuid4().hex}", []
    elif hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("rltrain"), "rb") as memory:
            yield memory.fileno(), [memory.fileno()]
    else:
        with tempfile.TemporaryFile() as file:
            yield file.fileno(), [file.fileno()]


def map_shared_memory(address: Address, size: int) -> mmap.mmap:
    """The memory, which starts as zeros. Every process has to give the same size."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=str(address))
    os.ftruncate(int(address), size)
    return mmap.mmap(int(address), size)
