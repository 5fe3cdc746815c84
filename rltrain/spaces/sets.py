"""Sets of items as padded arrays: a `Sequence`, a `Graph`, or Boxes that the user has padded.

A set is several parts of an observation, each with a row for each item. One of them is its mask,
which is 1 in the rows that hold an item. A graph is two sets: its nodes and its edges.
"""

from functools import reduce
from operator import getitem
from typing import Any, Literal

import numpy as np

from rltrain.config.options import Options
from rltrain.errors import BadInput

Path = list[str | int]
NODES, EDGES, LINKS = range(3)  # the places in a `GraphInstance`


class BadItems(BadInput):
    """A set's arrays disagree about its items, or it has too many. No restart would mend that."""


class ItemSet(Options):
    """What all parts of one set have in common."""

    name: str
    mask: str  # the key of its mask
    # How the env gives it: as it is stored, as a tuple of items, or as arrays of changing length.
    form: Literal["padded", "tuple", "stacked", "graph"]
    most: int = 0  # `env.max_items`, where we pad it
    counted: Path = []  # noqa: RUF012 (the keys that lead to an array with a row for each item)
    nodes: "ItemSet | None" = None  # which these edges join
    chosen: bool = False  # an action is one of its rows

    def count_in(self, value: Any, rows: int) -> int:
        """The number of items in what the env gave. Raises unless they fit in `rows`."""
        count = len(value if self.form == "tuple" else _at(value, self.counted))
        if count > self.most:
            raise BadItems(
                f"The observation {self.name!r} has {count:,} items, but env.max_items is "
                f"{self.most:,}. Raise it; `rltrain resume` takes that key too."
            )
        if count > rows:
            raise BadItems(
                f"The observation {self.name!r} has {count:,} items, but env.action_of has only "
                f"{rows:,} actions to choose among them. Give the env an action for each item."
            )
        return count

    def fill(self, padded: np.ndarray, value: Any, within: Path | None) -> None:
        """Write what lies `within` each item to the first rows. None gives the mask."""
        count = self.count_in(value, len(padded))
        if within is None:
            padded[:count] = 1
            return
        is_tuple = self.form == "tuple"
        rows = np.asarray([_at(x, within) for x in value] if is_tuple else _at(value, within))
        if not (count or rows.size):
            return
        if rows.shape != (wanted := (count, *padded.shape[1:])):
            raise BadItems(
                f"The observation {self.name!r} has {count:,} items, so its array should have "
                f"shape {wanted}, not {rows.shape}."
            )
        if self.nodes and within == [LINKS]:
            nodes = len(_at(value, self.nodes.counted))
            if rows.min() < 0 or rows.max() >= nodes:
                raise BadItems(
                    f"The observation {self.name!r} links a node outside 0 to {nodes - 1}. "
                    "Number the nodes by their rows."
                )
        padded[:count] = rows


def allowed_items(mask: Any) -> Any:
    """The action masks for a batch of a set's masks, as an array or a tensor.

    Of a stack, the newest frame counts. An empty set allows its first row.
    """
    allowed = (mask[:, -1] if mask.ndim > 2 else mask) > 0
    allowed[..., 0] |= ~allowed.any(-1)
    return allowed


def _at(value: Any, path: Path) -> Any:
    """An empty set may be None or an empty list, whatever its items would hold."""

    def is_empty(x: Any) -> bool:
        return x is None or (isinstance(x, list | tuple) and not x)

    found = reduce(lambda x, key: () if is_empty(x) else getitem(x, key), path, value)
    return () if found is None else found
