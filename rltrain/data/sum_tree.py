"""Draws from many weighted items in a time that grows with the log of their number."""

import math
from typing import Any

import torch
from torch import Tensor

from rltrain.runtime.host_copies import savable_part
from rltrain.runtime.memory import untouched_zeros

_BRANCHES = 16  # a node's children fill one cache line, and a million items take five levels


class SumTree:
    """Each node holds the sum of its children, and the leaves hold the items' weights.

    Sums are always added up anew, so rounding never builds up. `draw`, `read` and `write` can run
    compiled.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self._levels: list[Tensor] = []  # from the leaves up, each `[nodes, children]`
        while size > 1 or not self._levels:
            size = math.ceil(size / _BRANCHES)
            self._levels.append(untouched_zeros([size, _BRANCHES], torch.float32, device))
        self.depth = len(self._levels)

    def draw(self, uniforms: Tensor) -> Tensor:
        """Items, each as likely as its weight, from numbers in [0, 1), `[depth, B]`.

        A number for each level keeps float32 exact enough for any size.
        """
        order = torch.arange(_BRANCHES, device=uniforms.device)
        node = torch.zeros_like(uniforms[0], dtype=torch.int64)
        for level, uniform in zip(reversed(self._levels), uniforms, strict=True):
            children = level[node.clamp(max=len(level) - 1)]
            starts = torch.where(order[:, None] < order, children[:, :, None], 0.0).sum(1)
            passed = (starts <= (uniform * children.sum(-1))[:, None]) & (children > 0)
            node = node * _BRANCHES + torch.where(passed, order, 0).amax(-1)
        return node.clamp(max=self._levels[0].numel() - 1)

    def read(self, items: Tensor) -> Tensor:
        """The weights of `items`."""
        return self._levels[0].view(-1)[items]

    def write(self, items: Tensor, weights: Tensor) -> None:
        """Set the weights of `items`, `[B]`. An item that comes twice gets one of its weights."""
        for level in self._levels:
            level.view(-1)[items] = weights
            if level is not self._levels[-1]:
                items = items // _BRANCHES
                weights = level[items].sum(-1)

    def used_part(self, items: int) -> list[Tensor]:
        """What to save, if only the first `items` have had a weight."""
        return [
            savable_part(level[: math.ceil(items / _BRANCHES ** (height + 1))])
            for height, level in enumerate(self._levels)
        ]

    def load(self, parts: list[Any]) -> None:
        """Take back what `used_part` gave."""
        for level, part in zip(self._levels, parts, strict=True):
            level[: len(part)] = part
