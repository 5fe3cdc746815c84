"""Gives every temporary a place in one block of memory, shared by those that never meet."""

from dataclasses import dataclass

import torch
from torch import UntypedStorage

from rltrain.compile.native.instructions import Program, Work
from rltrain.compile.native.views import Buffer, View
from rltrain.compile.trace import LoopStart

ALIGNMENT = 64  # bytes: a cache line


@dataclass
class _Need:
    """A temporary's bytes, from its first instruction to its last."""

    first: int
    last: int
    size: int = 0
    offset: int = 0


class Arena:
    """Where each buffer of a program is. It keeps that memory alive."""

    def __init__(self, program: Program) -> None:
        self._needs = _needs(program)
        placed: list[_Need] = []
        for need in sorted(self._needs.values(), key=lambda need: -need.size):
            rivals = [p for p in placed if p.first <= need.last and need.first <= p.last]
            for rival in sorted(rivals, key=lambda rival: rival.offset):
                if need.offset + need.size > rival.offset:
                    need.offset = max(need.offset, rival.offset + rival.size)
            placed.append(need)
        self.size = max((need.offset + need.size for need in placed), default=0)
        self._memory = torch.empty(self.size, dtype=torch.uint8)

    def address(self, view: View) -> int:
        """Of the view's first element, at a loop's turn 0."""
        if view.buffer.tensor is not None:
            return view.buffer.tensor.data_ptr() + view.span().start
        return self._memory.data_ptr() + self._needs[view.buffer].offset + view.span().start

    def tensor(self, view: View, turn: int) -> torch.Tensor:
        """The view as a tensor, for torch to work on."""
        start = view.start + turn * view.per_turn
        empty = torch.empty(0, dtype=view.dtype)
        return empty.set_(self._storage(view.buffer), start, view.shape, view.strides)

    def _storage(self, buffer: Buffer) -> UntypedStorage:
        if buffer.tensor is not None:
            return buffer.tensor.untyped_storage()
        need = self._needs[buffer]
        return self._memory.untyped_storage()[need.offset : need.offset + need.size]


def _needs(program: Program) -> dict[Buffer, _Need]:
    needs: dict[Buffer, _Need] = {}
    loop_start, turns = 0, 1
    for place, item in enumerate(program):
        if isinstance(item, LoopStart):
            loop_start, turns = place, item.turns
        elif isinstance(item, Work):
            for view in (*item.reads, *item.writes):
                if view.buffer.is_temporary:
                    need = needs.setdefault(view.buffer, _Need(place, place))
                    end = view.span().stop + (turns - 1) * view.per_turn * view.dtype.itemsize
                    need.last, need.size = place, max(need.size, end + -end % ALIGNMENT)
        else:  # what a loop takes in has to last through all of its turns
            for need in needs.values():
                if need.first < loop_start < need.last:
                    need.last = place
    return needs
