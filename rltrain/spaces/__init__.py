"""Observations and actions as plain data and flat arrays. They need no env."""

from typing import TYPE_CHECKING

from rltrain.lazy import exporting

if TYPE_CHECKING:
    from rltrain.spaces.actions import (
        BoxActions,
        DiscreteActions,
        MultiDiscreteActions,
        NestedActions,
    )
    from rltrain.spaces.observations import Layout, Observations, Part

__all__ = [
    "BoxActions",
    "DiscreteActions",
    "Layout",
    "MultiDiscreteActions",
    "NestedActions",
    "Observations",
    "Part",
]
__getattr__ = exporting(__name__, "actions", "observations")
