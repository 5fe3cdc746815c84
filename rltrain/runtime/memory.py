"""How much memory a device has left, and tensors that take it late."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return min([psutil.virtual_memory().available, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """A container or a cluster's job may get less than the machine has."""
    listing = Path("/proc/self/cgroup")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for folder in (Path(group), *Path(group).parents) if name else ():
            with suppress(OSError, ValueError):  # no such file, or no limit
                yield int(Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}").read_text())


def untouched_zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On the host, NumPy's zeros take no memory until they are written."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))
    return torch.zeros(shape, dtype=dtype, device=device)


def sparing_zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Images stay untouched while steps are recorded, which is when a run needs the most memory.

    Floats get torch's alignment, on which the rounding of a matrix product may depend.
    """
    zeros = untouched_zeros if dtype == torch.uint8 else torch.zeros
    return zeros(shape, dtype=dtype, device=device)


def format_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
