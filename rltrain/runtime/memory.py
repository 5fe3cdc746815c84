"""How much memory a device has left."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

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


def format_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
