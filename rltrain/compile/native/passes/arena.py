"""Gives every temporary a place in one block of memory, shared by those that never meet."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import UntypedStorage

from rltrain.compile.native.instructions import Program, Repeat
from rltrain.compile.native.views import Buffer, View
from rltrain.compile.torch_private import with_lazy_flags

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
        self.blocks = [self._memory]  # and then each tensor that `locate` has met
        self._numbers: dict[Buffer, int] = {}

    def locate(self, view: View) -> tuple[int, int]:
        """The block that holds the view, and its first byte in there at a loop's turn 0."""
        buffer, start = view.buffer, view.span().start
        if buffer.tensor is None:
            return 0, self._needs[buffer].offset + start
        if buffer not in self._numbers:
            self._numbers[buffer] = len(self.blocks)
            self.blocks.append(buffer.tensor)
        return self._numbers[buffer], start

    def tensor(self, view: View, turns: Sequence[int]) -> torch.Tensor:
        """The view as a tensor, for torch to work on."""
        layout = view.start + view.moved_by(turns), view.shape, view.strides
        plain = torch.empty(0, dtype=view.dtype).set_(self._storage(view.buffer), *layout)
        return with_lazy_flags(plain, view.conj, view.neg)

    def _storage(self, buffer: Buffer) -> UntypedStorage:
        if buffer.tensor is not None:
            return buffer.tensor.untyped_storage()
        need = self._needs[buffer]
        return self._memory.untyped_storage()[need.offset : need.offset + need.size]


def _needs(program: Program) -> dict[Buffer, _Need]:
    needs: dict[Buffer, _Need] = {}
    places = itertools.count()

    def add(block: Program, last_turns: tuple[int, ...]) -> None:
        for item in block:
            place = next(places)
            if isinstance(item, Repeat):
                add(item.body, (*last_turns, len(item.turns) - 1))
                after = next(places)
                for need in needs.values():  # what a loop takes in has to last through its turns
                    need.last = after if need.first < place < need.last else need.last
                continue
            for view in (view for view in (*item.reads, *item.writes) if view.buffer.is_temporary):
                need = needs.setdefault(view.buffer, _Need(place, place))
                end = view.span().stop + view.moved_by(last_turns) * view.dtype.itemsize
                need.last, need.size = place, max(need.size, end + -end % ALIGNMENT)

    add(program, ())
    return needs
