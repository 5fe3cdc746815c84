"""Brings the stored state of this folder's classes to today's format, as it is loaded."""

from typing import Any


def upgraded_averages(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has the sums beside one count for all of them.

    A user's algorithm may keep an `Averages` under any name, so only that class can call this.
    """
    if "count" not in state:
        return state
    sums = {name: total for name, total in state.items() if name != "count"}
    return {"sums": sums, "counts": dict.fromkeys(sums, state["count"])}
