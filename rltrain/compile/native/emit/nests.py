"""Writes the loops of maps, reductions and scatters. One axis of each runs in vectors."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch

from rltrain.compile.native.emit import vectors
from rltrain.compile.native.emit.values import Place
from rltrain.compile.native.emit.writer import Index, Value, Writer
from rltrain.compile.native.expressions import Expr, maximum, minimum, node, rewritten, walk
from rltrain.compile.native.functions import written_out
from rltrain.compile.native.instructions import Nest, Reduce, Scatter
from rltrain.compile.native.machine import Machine

TASK_ELEMENTS = 16_384  # fewer are not worth handing to another thread
_COMBINE = {"sum": operator.add, "max": maximum, "min": minimum}


def write_nest(code: Writer, nest: Nest, machine: Machine) -> int:
    """Write the nest as a kernel's body, and return the number of tasks that it is cut into."""
    nest = replace(nest, values=rewritten(nest.values, written_out))
    loops = _Loops(code, nest, machine)
    if isinstance(nest, Reduce):
        loops.write_reduction(nest)
    elif isinstance(nest, Scatter):
        loops.each_vector(lambda place: _scatter(place, nest))
    else:
        loops.each_vector(lambda place: _map(place, nest))
    return loops.tasks


def _map(place: Place, nest: Nest) -> None:
    place.compute(nest.nodes)
    for target, value in zip(nest.targets, nest.values, strict=True):
        vectors.write(place.code, place.pointer(target), place.vector(value), place.stride(target))


def _scatter(place: Place, nest: Scatter) -> None:
    code, (target,), (value, offset) = place.code, nest.targets, nest.values
    place.compute(nest.nodes)
    pointer = code.moved(place.pointer(target), target.dtype, place.known[offset].name)
    new, stride = place.vector(value), place.stride(target)
    if nest.accumulate:
        old = vectors.read(code, pointer, target.dtype, place.lanes, stride)
        new = _combined(code, "sum", old, new)
    vectors.write(code, pointer, new, stride)


class _Loops:
    """An outer loop over all other axes, around an inner loop along the vectors' axis."""

    def __init__(self, code: Writer, nest: Nest, machine: Machine) -> None:
        self.code, self.nest, self.tasks = code, nest, 1
        self.shape, self.lanes = nest.shape or (1,), machine.vector_bytes // 4
        self._threads = 1 if isinstance(nest, Scatter) else machine.threads  # its places may repeat
        axes = range(len(nest.shape))
        self.summed = [
            a for a in axes if isinstance(nest, Reduce) and not nest.targets[0].strides[a]
        ]
        self.axis = min(reversed(axes), key=self._cycles, default=0)
        if nest.shape and not self._may_be_vectors(self.axis):
            self.lanes = 1
        elif self.summed and len(nest.nodes) <= 6 and self.shape[self.axis] >= 4 * self.lanes:
            self.lanes *= 4  # four sums at once, since each addition waits for the last

    def each_vector(self, body: Callable[[Place], None]) -> None:
        """Write `body` for each vector of the axes that are not summed."""
        code, size = self.code, self.shape[self.axis]
        if not self.nest.shape:
            return body(Place(code))
        others = self._others(range(len(self.shape)), but=self.summed)
        with code.loop(*self._share(self._count(others))) as outer:
            row = self._at(others, outer.index)
            row.compute(_constant_along([self.axis, *self.summed], self.nest.nodes))
            count, rest = divmod(size, self.lanes)
            if count:
                start, stop = (0, count) if others else self._share(count)
                first, last = code.times(start, self.lanes), code.times(stop, self.lanes)
                with code.loop(first, last, self.lanes) as inner:
                    body(row.along([self.axis], [inner.index], self.lanes))
            if rest and (others or self.tasks == 1):
                body(row.along([self.axis], [size - rest], rest))
            elif rest:
                with code.when(code.emit("icmp eq i64 %task, 0")):
                    body(row.along([self.axis], [size - rest], rest))
        return None

    def write_reduction(self, nest: Reduce) -> None:
        """Either each lane has a result of its own, or the lanes are combined at the end."""
        code, (target,) = self.code, nest.targets
        if self.axis not in self.summed:
            return self.each_vector(lambda place: self._reduce_lanes_apart(place, nest))
        kept = self._others(range(len(self.shape)), but=self.summed)
        with code.loop(*self._share(self._count(kept))) as outer:
            place = self._at(kept, outer.index)
            total = self._reduce_to_one_vector(place, nest)
            while (half := total.lanes // 2) > 0:
                halves = (vectors.lanes_of(code, total, range(i, i + half)) for i in (0, half))
                total = _combined(code, nest.kind, *halves)
            vectors.write(code, place.pointer(target), total)
        return None

    def _reduce_lanes_apart(self, place: Place, nest: Reduce) -> None:
        code, (target,) = self.code, nest.targets
        start = vectors.splat(code, _neutral(nest), place.lanes)
        with code.loop(0, self._count(self.summed), carried=[start]) as loop:
            term = self._at(self.summed, loop.index, place)
            term.compute(nest.nodes)
            loop.carried = [_combined(code, nest.kind, loop.carried[0], term.vector(*nest.values))]
        vectors.write(code, place.pointer(target), loop.carried[0], place.stride(target))

    def _reduce_to_one_vector(self, place: Place, nest: Reduce) -> Value:
        code, size, others = self.code, self.shape[self.axis], self._others(self.summed)
        lanes = min(self.lanes, 1 << (size - 1).bit_length())
        rest = size % lanes

        def with_term(total: Value, row: Place, index: Index, count: int) -> Value:
            term = row.along([self.axis], [index], count)
            term.compute(nest.nodes)
            value = vectors.padded(code, term.vector(*nest.values), lanes, _neutral(nest))
            return _combined(code, nest.kind, total, value)

        start = vectors.splat(code, _neutral(nest), lanes)
        with code.loop(0, self._count(others), carried=[start]) as outer:
            row, (total,) = self._at(others, outer.index, place), outer.carried
            row.compute(_constant_along([self.axis], nest.nodes))
            if size >= lanes:
                with code.loop(0, size - rest, lanes, [total]) as inner:
                    inner.carried = [with_term(inner.carried[0], row, inner.index, lanes)]
                (total,) = inner.carried
            outer.carried = [with_term(total, row, size - rest, rest) if rest else total]
        return outer.carried[0]

    def _at(self, axes: Sequence[int], index: Index, base: Place | None = None) -> Place:
        """The place whose element comes `index`th along `axes`."""
        base = base or Place(self.code, [0] * len(self.nest.shape), self.axis)
        indices = self.code.unflatten(index, [self.shape[axis] for axis in axes])
        return base.along(axes, indices, base.lanes)

    def _others(self, axes: Iterable[int], but: Sequence[int] = ()) -> list[int]:
        return [axis for axis in axes if axis != self.axis and axis not in but]

    def _count(self, axes: Sequence[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def _share(self, count: int) -> tuple[Index, Index]:
        """Cut `range(count)` into tasks, and return where the current task starts and stops."""
        wanted = min(count, self._threads, math.prod(self.shape) // TASK_ELEMENTS)
        if wanted < 2:
            return 0, count
        each = math.ceil(count / wanted)
        self.tasks = math.ceil(count / each)
        start = self.code.times("%task", each)
        return start, self.code.at_most(self.code.add(start, each), count)

    def _may_be_vectors(self, axis: int) -> bool:
        """Lanes of a scatter could collide, unless they share one offset."""
        if not isinstance(self.nest, Scatter):
            return True
        shared = self.nest.values[1] in _constant_along([axis], self.nest.nodes)
        return shared and self.nest.targets[0].strides[axis] != 0

    def _cycles(self, axis: int) -> float:
        """A rough time for each element, if the vectors run along `axis`."""
        nest, size = self.nest, self.shape[axis]
        if not self._may_be_vectors(axis):
            return math.inf
        lanes, fixed = min(size, self.lanes), set(_constant_along([axis], nest.nodes))
        cycles = sum(lanes if target.strides[axis] > 1 else 1 for target in nest.targets)
        for item in set(nest.nodes) - fixed:
            scattered = item.view and (item.view.strides[axis] > 1 or set(item.args) - fixed)
            cycles += lanes if scattered else 1
        once = sum(item.op != "constant" for item in fixed) + (6 if axis in self.summed else 2)
        return (cycles * math.ceil(size / lanes) + once) / size


def _constant_along(axes: Sequence[int], nodes: Sequence[Expr]) -> list[Expr]:
    """The nodes whose value does not change along any of these axes."""
    fixed: dict[Expr, None] = {}
    for item in nodes:
        moves = item.view and any(item.view.strides[axis] for axis in axes)
        if not moves and all(arg in fixed for arg in item.args):
            fixed[item] = None
    return list(fixed)


def _combined(code: Writer, kind: str, a: Value, b: Value) -> Value:
    known = {node("given", a.dtype, value=number): value for number, value in enumerate((a, b))}
    place, result = Place(code, known=known), _COMBINE[kind](*known)
    place.compute(walk([result]))
    return place.known[result]


def _neutral(nest: Reduce) -> Value:
    """The value that leaves a sum, a max or a min unchanged."""
    dtype = nest.targets[0].dtype
    lowest, highest = -math.inf, math.inf
    if dtype == torch.bool:
        lowest, highest = 0, 1
    elif not dtype.is_floating_point:
        lowest, highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return vectors.literal({"sum": 0, "max": lowest, "min": highest}[nest.kind], dtype)
