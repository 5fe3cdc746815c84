"""Memory that a process shares with its children. Nothing is left behind, even after a kill.

`multiprocessing.shared_memory` needs a name under /dev/shm, which a container keeps small and
macOS keeps short, and it needs one more process to remove that name.
"""

import itertools
import math
import mmap
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

Address = int | str  # a file descriptor, or on Windows the name of a mapping
Layout = dict[Any, tuple[tuple[int, ...], Any]]  # the shape and dtype of each array

_CACHE_LINE = 64  # bytes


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


def shared_arrays(address: Address, layout: Layout) -> dict[Any, np.ndarray]:
    """Arrays in the memory, which starts as zeros. Every process has to give the same layout."""
    sizes = (math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())
    starts = [0, *itertools.accumulate(size + -size % _CACHE_LINE for size in sizes)]
    memory = _mapped(address, starts.pop() + _CACHE_LINE)
    places = zip(layout.items(), starts, strict=True)
    return {name: np.ndarray(*form, memory, start) for (name, form), start in places}


def rows_of(arrays: Mapping[Any, Any], own: range, count: int, axis: int = 0) -> dict[Any, Any]:
    """Views of the `own` ones among `count` equal parts of each array, along `axis`."""

    def part(array: Any) -> Any:
        width = array.shape[axis] // count
        return array[*[slice(None)] * axis, own.start * width : own.stop * width]

    return {name: part(array) for name, array in arrays.items()}


def _mapped(address: Address, size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=str(address))
    os.ftruncate(int(address), size)
    return mmap.mmap(int(address), size)
