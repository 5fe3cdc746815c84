"""Writes a product as tiles that live in the vector registers. `tiling.py` chooses their sizes.

For each block of the sum and each of its panels, a task packs that part of the right operand into
the first-level cache. Each tile then adds, for each term, an element of the left operand times a
packed row. A result is summed in one order however the tasks are cut, so threads change nothing.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from rltrain.compile.native.emit import vectors
from rltrain.compile.native.emit.tiling import Tiling
from rltrain.compile.native.emit.writer import Index, Value, Writer, type_of
from rltrain.compile.native.instructions import Product
from rltrain.compile.native.machine import Machine
from rltrain.compile.native.views import View


def write_product(code: Writer, product: Product, machine: Machine) -> tuple[int, bool]:
    """Write the product as a kernel's body. Return its number of tasks, and whether threads pay."""
    tiling = Tiling(product, machine)
    _Task(code, product, tiling).write()
    return math.prod(tiling.task_counts), tiling.threaded


class _Block(NamedTuple):
    """One block of the sum for one panel."""

    first_term: Index
    terms: Index
    first_column: Index
    columns: int
    lanes: int  # the columns, rounded up to whole vectors


class _Task:
    def __init__(self, code: Writer, product: Product, tiling: Tiling) -> None:
        self.code, self.product, self.tiling = code, product, tiling
        self.dtype = product.target.dtype
        size = tiling.depth * tiling.width
        self._packed = code.emit(f"alloca {type_of(self.dtype)}, i64 {size}, align 64")
        # A sum over several axes keeps its offsets in a table, so the tiles need not divide.
        self._offsets = code.emit(f"alloca i64, i64 {tiling.depth}") if tiling.summed[1:] else None
        counts = tiling.task_counts
        self._entry, self._tile_group, self._panel_group = (
            index if count > 1 else 0
            for index, count in zip(code.unflatten("%task", counts), counts, strict=True)
        )

    def write(self) -> None:
        code, tiling = self.code, self.tiling
        with code.loop(0, tiling.terms, tiling.depth) as part:
            terms = code.at_most(code.add(tiling.terms, code.times(part.index, -1)), tiling.depth)
            if self._offsets:
                self._fill_offsets(self._offsets, part.index, terms)
            with code.loop(
                *self._span(self._panel_group, tiling.task_panels, tiling.panels)
            ) as panel:
                first = code.times(panel.index, tiling.width)
                for columns in self._sizes(panel.index, tiling.shape[-1], tiling.width):
                    lanes = columns + -columns % tiling.lanes
                    self._write_block(_Block(part.index, terms, first, columns, lanes))

    def _fill_offsets(self, table: str, first_term: Index, terms: Index) -> None:
        code = self.code
        with code.loop(0, terms) as term:
            index = code.add(first_term, term.index)
            offset = Value(
                str(self._offset(self.product.left, self.tiling.summed, index)), torch.int64
            )
            vectors.write(code, code.moved(table, torch.int64, term.index), offset)

    def _write_block(self, block: _Block) -> None:
        code, tiling = self.code, self.tiling
        self._pack(block)
        corners = [self._corner(view, block) for view in (self.product.target, self.product.left)]
        with code.loop(*self._span(self._tile_group, tiling.task_tiles, tiling.tiles)) as tile:
            place = dict(
                zip(tiling.rows, code.unflatten(tile.index, tiling.tile_counts), strict=True)
            )
            if tiling.tile_axis is None:
                self._write_tile(block, corners[:1], corners[1:])
                return
            number = place[tiling.tile_axis]
            place[tiling.tile_axis] = code.times(number, tiling.height)
            for height in self._sizes(number, tiling.shape[tiling.tile_axis], tiling.height):
                targets = self._rows(corners[0], self.product.target, place, height)
                lefts = self._rows(corners[1], self.product.left, place, height)
                self._write_tile(block, targets, lefts)

    def _pack(self, block: _Block) -> None:
        code, right = self.code, self.product.right
        corner = self._corner(right, block)
        with code.loop(0, block.terms) as term:
            offset = self._offset(right, self.tiling.summed, code.add(block.first_term, term.index))
            source = code.moved(corner, self.dtype, offset)
            row = vectors.read(code, source, self.dtype, block.columns, right.strides[-1])
            row = vectors.splat(code, row, block.columns)
            row = vectors.padded(code, row, block.lanes, vectors.literal(0, self.dtype))
            vectors.write(code, self._packed_row(block, term.index), row)

    def _write_tile(self, block: _Block, targets: list[str], lefts: list[str]) -> None:
        code, dtype = self.code, self.dtype
        zero = Value("zeroinitializer", dtype, block.lanes)
        with code.loop(0, block.terms, carried=[zero] * len(targets)) as term:
            packed = vectors.read(code, self._packed_row(block, term.index), dtype, block.lanes)
            offset = self._left_offset(block, term.index)
            for row, left in enumerate(lefts):
                element = vectors.read(code, code.moved(left, dtype, offset), dtype)
                factors = vectors.splat(code, element, block.lanes), packed
                name = code.intrinsic("fmuladd", zero.type, *factors, term.carried[row])
                term.carried[row] = zero._replace(name=name)
        for target, total in zip(targets, term.carried, strict=True):
            self._store(target, vectors.lanes_of(code, total, range(block.columns)), block)

    def _store(self, target: str, total: Value, block: _Block) -> None:
        """Store a row of a tile, added to what earlier blocks of the sum have left there."""
        code, accumulate = self.code, self.product.accumulate
        if accumulate or block.first_term != 0:
            old = vectors.read(code, target, self.dtype, total.lanes)
            added = total._replace(name=code.emit(f"fadd {old}, {total.name}"))
            fresh = "false" if accumulate else code.emit(f"icmp eq i64 {block.first_term}, 0")
            total = total._replace(name=code.emit(f"select i1 {fresh}, {total}, {added}"))
        vectors.write(code, target, total)

    def _sizes(self, number: Index, total: int, size: int) -> Iterator[int]:
        """Branches for part `number` of `total`: for a whole part, and for a shorter last one."""
        whole, rest = divmod(total, size)
        if not (whole and rest):
            yield rest or size
            return
        for test, own in (("ne", size), ("eq", rest)):
            with self.code.when(self.code.emit(f"icmp {test} i64 {number}, {whole}")):
                yield own

    def _span(self, group: Index, size: int, total: int) -> tuple[Index, Index]:
        start = self.code.times(group, size)
        return start, self.code.at_most(self.code.add(start, size), total)

    def _corner(self, view: View, block: _Block) -> str:
        """A pointer to the view at this task's entry of the batch, and at the panel."""
        code, offset = self.code, self._offset(view, self.tiling.batch, self._entry)
        offset = code.add(offset, code.times(block.first_column, view.strides[-1]))
        return code.moved(code.pointer(view), self.dtype, offset)

    def _rows(self, corner: str, view: View, place: dict[int, Index], height: int) -> list[str]:
        code, stride = self.code, view.strides[self.tiling.tile_axis or 0]
        offset = code.offset(list(place.values()), [view.strides[axis] for axis in place])
        first = code.moved(corner, self.dtype, offset)
        return [code.moved(first, self.dtype, row * stride) for row in range(height)]

    def _left_offset(self, block: _Block, term: Index) -> Index:
        code = self.code
        if self._offsets:
            return vectors.read(
                code, code.moved(self._offsets, torch.int64, term), torch.int64
            ).name
        return self._offset(self.product.left, self.tiling.summed, code.add(block.first_term, term))

    def _packed_row(self, block: _Block, term: Index) -> str:
        return self.code.moved(self._packed, self.dtype, self.code.times(term, block.lanes))

    def _offset(self, view: View, axes: list[int], index: Index) -> Index:
        """Of the view's element that comes `index`th along `axes`."""
        indices = self.code.unflatten(index, [view.shape[axis] for axis in axes])
        return self.code.offset(indices, [view.strides[axis] for axis in axes])
