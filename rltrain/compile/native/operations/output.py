"""What the rows of the table write their instructions to."""

import itertools
import math
from collections.abc import Collection

import torch

from rltrain.compile.native.expressions import Expr, NotLowered, constant, load
from rltrain.compile.native.instructions import Map, Program, Reduce
from rltrain.compile.native.views import Buffer, Shape, View, dense

LONG_SUM = 2048  # terms; a longer sum of float32 would lose digits, and is made in float64


class Output:
    """A program that grows an instruction at a time."""

    def __init__(self) -> None:
        self.program: Program = []
        self._numbers = itertools.count()

    def new_buffer(self) -> Buffer:
        return Buffer(f"t{next(self._numbers)}")

    def temporary(self, dtype: torch.dtype, shape: Shape) -> View:
        """A view of memory that nothing else uses."""
        return dense(self.new_buffer(), dtype, shape)

    def store(self, target: View, value: Expr | float) -> None:
        """Set each element of `target` to `value`, which may read the target's old elements."""
        if any(size > 1 and stride == 0 for size, stride in target.axes()):
            raise NotLowered
        value = value.to(target.dtype) if isinstance(value, Expr) else constant(value, target.dtype)
        store = Map([target.broadcast(target.shape)], [value])
        if store.spoils_its_input():
            self.store(target, load(self.computed(value, target.shape)))
        else:
            self.program.append(store)

    def computed(self, value: Expr, shape: Shape) -> View:
        """A temporary that holds `value`."""
        target = self.temporary(value.dtype, shape)
        self.store(target, value)
        return target

    def reduce(self, kind: str, value: Expr, shape: Shape, axes: Collection[int]) -> View:
        """The sum, max or min of `value` along `axes` of `shape`. They stay, with size one."""
        dtype, terms = value.dtype, math.prod(shape[axis] for axis in axes)
        if kind == "sum" and dtype == torch.float32 and terms > LONG_SUM:
            wide = self.reduce(kind, value.to(torch.float64), shape, axes)
            return self.computed(load(wide).to(dtype), wide.shape)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        target = self.temporary(dtype, kept)
        self.program.append(Reduce([target.broadcast(shape)], [value], kind))
        return target
