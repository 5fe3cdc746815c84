"""How many CPU cores this process may use."""

import os

import psutil

from rltrain.runtime import ranks


def available_cores() -> int:
    physical = psutil.cpu_count(logical=False) or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else physical
    share = os.environ.get("RLTRAIN_CORES", "")  # a sweep sets it for each of its jobs
    return min(physical, allowed, max(int(share), 1) if share.isdecimal() else physical)


def cores_of_rank() -> int:
    return max(available_cores() // ranks.on_this_machine()[1], 1)
