"""How many CPU cores this process may use."""

import os

from rltrain.runtime import ranks
from rltrain.system.resources import usable_cores


def available_cores() -> int:
    """The cores that the system allows, or this job's share of them in a sweep."""
    share = os.environ.get("RLTRAIN_CORES", "")
    return min(usable_cores(), max(int(share), 1)) if share.isdecimal() else usable_cores()


def cores_of_rank() -> int:
    """This rank's share of `available_cores`."""
    return max(available_cores() // ranks.on_this_machine()[1], 1)
