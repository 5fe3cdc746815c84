"""The cores and the memory that this process may use. A container gets less than the machine."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import joblib
import psutil

_OWN_CGROUPS = Path("/proc/self/cgroup")
_ALL_CGROUPS = Path("/sys/fs/cgroup")
# By the controller's name, which is empty in version 2: the limit, the use, and the statistics
# that count the page cache.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def usable_cores() -> int:
    """The physical cores, or fewer under a CPU affinity or a container's CPU quota."""
    allowed = joblib.cpu_count()  # its own count of physical cores would start a subprocess
    return min(psutil.cpu_count(logical=False) or allowed, allowed)


def free_memory() -> int:
    """The bytes left before the machine, or a cgroup that holds this process, runs out."""
    return max(min([psutil.virtual_memory().available, *_room_in_cgroups()]), 0)


def cpu_name() -> str:
    """The CPU's model, or its family where the system does not tell."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, None) or platform.processor() or platform.machine()


def _room_in_cgroups() -> Iterator[int]:
    listing = _OWN_CGROUPS.read_text(encoding="utf-8") if _OWN_CGROUPS.exists() else ""
    for line in listing.splitlines():
        _, controller, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents) if controller in _MEMORY_FILES else ():
            with suppress(OSError, ValueError):  # no such file, or no limit
                yield _room(_ALL_CGROUPS / controller / folder, *_MEMORY_FILES[controller])


def _room(cgroup: Path, limit: str, use: str, cache: tuple[str, ...]) -> int:
    """The page cache counts as used, but the kernel gives it up before it kills a process."""
    room = int((cgroup / limit).read_text())
    with suppress(OSError):  # a sandbox may show the limit alone
        room -= int((cgroup / use).read_text())
        statistics = map(str.split, (cgroup / "memory.stat").read_text().splitlines())
        room += sum(int(count) for name, count in statistics if name in cache)
    return room
