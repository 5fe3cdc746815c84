"""Writes a product as tiles that live in the vector registers.

A task computes one *panel*, a few vectors' worth of columns, for a block of rows. It packs the
panel of the right operand into the first-level cache, a block of the sum at a time. A *tile* is a
few rows of the panel: for each term, it adds an element of the left operand times a packed row.

Each result is summed in the same order however the tasks are cut, so threads change nothing.
"""

import math
from typing import NamedTuple

import torch

from rltrain.compile.native.emit import vectors
from rltrain.compile.native.emit.writer import Index, Value, Writer, type_of
from rltrain.compile.native.instructions import Product
from rltrain.compile.native.machine import Machine
from rltrain.compile.native.views import View

PANEL_BYTES = 16_384  # half of a small first-level cache
MOST_ROWS = 512  # of a task, so that the left operand's part stays in the second-level cache
THREADED_WORK = 1_000_000  # multiply-adds; below this, threads cost more than they give


def write_product(code: Writer, product: Product, machine: Machine) -> tuple[int, bool]:
    """Write the product as a kernel's body. Return its number of tasks, and whether threads pay."""
    tiles = _Tiles(code, product, machine)
    tiles.write()
    return math.prod(tiles.task_counts), tiles.threaded


class _Panel(NamedTuple):
    """Where a task works: pointers to the first element of its batch entry and column."""

    target: str
    left: str
    right: str
    columns: int
    lanes: int  # the columns, rounded up to whole vectors


class _Tiles:
    def __init__(self, code: Writer, product: Product, machine: Machine) -> None:
        self.code, self.product, self.dtype = code, product, product.target.dtype
        target, left, right = product.target, product.left, product.right
        axes = range(len(target.shape) - 1)
        self.summed = sorted(
            (a for a in axes if not target.strides[a]), key=lambda a: -left.strides[a]
        )
        self.rows = [a for a in axes if target.strides[a] and not right.strides[a]]
        self.batch = [a for a in axes if target.strides[a] and right.strides[a]]

        self.vector = machine.vector_bytes // self.dtype.itemsize
        count = min(machine.vector_registers // 8, math.ceil(target.shape[-1] / self.vector))
        self.width = count * self.vector
        # Beside the sums, the registers hold a packed row and an element of the left operand.
        self.height = min(8, (machine.vector_registers - count - 1) // count)
        self.depth = max(128, PANEL_BYTES // (self.width * self.dtype.itemsize))
        self.depth = _even_part(self._count(self.summed), self.depth)

        self.threaded = machine.threads > 1 and target.size >= THREADED_WORK
        entries, panels = self._count(self.batch), math.ceil(target.shape[-1] / self.width)
        blocks = math.ceil(2 * machine.threads / (entries * panels)) if self.threaded else 1
        rows = self._count(self.rows)
        self.block = _even_part(rows, min(MOST_ROWS, math.ceil(rows / blocks)))
        self.block += -self.block % self.height
        self.task_counts = entries, math.ceil(rows / self.block), panels

    def write(self) -> None:
        code, product, columns = self.code, self.product, self.product.target.shape[-1]
        self._packed = code.emit(
            f"alloca {type_of(self.dtype)}, i64 {self.depth * self.width}, align 64"
        )
        self._left_offsets = code.emit(f"alloca i64, i64 {self.depth if self.summed[1:] else 1}")
        task = "%task" if math.prod(self.task_counts) > 1 else 0
        entry, block, panel = (
            index if count > 1 else 0
            for index, count in zip(
                code.unflatten(task, self.task_counts), self.task_counts, strict=True
            )
        )
        column, first_row = code.times(panel, self.width), code.times(block, self.block)

        def corner(view: View) -> str:
            offset = self._offset(view, self.batch, entry)
            offset = code.add(offset, code.times(column, view.strides[-1]))
            return code.moved(code.pointer(view), self.dtype, offset)

        corners = corner(product.target), corner(product.left), corner(product.right)
        whole, rest = divmod(columns, self.width)
        if whole:
            with code.when(code.emit(f"icmp slt i64 {panel}, {whole}")):
                self._write_panel(_Panel(*corners, self.width, self.width), first_row)
        if rest:
            with code.when(code.emit(f"icmp eq i64 {panel}, {whole}")):
                self._write_panel(_Panel(*corners, rest, rest + -rest % self.vector), first_row)

    def _write_panel(self, panel: _Panel, first_row: Index) -> None:
        code, terms, rows = self.code, self._count(self.summed), self._count(self.rows)
        rest = rows % self.height
        end_row = code.add(first_row, self.block)
        with code.loop(0, terms, self.depth) as part:
            depth = code.at_most(code.add(terms, code.times(part.index, -1)), self.depth)
            self._pack(panel, part.index, depth)
            if rows > rest:
                stop = code.at_most(end_row, rows - rest)
                with (
                    code.when(code.emit(f"icmp slt i64 {first_row}, {stop}")),
                    code.loop(first_row, stop, self.height) as tile,
                ):
                    self._write_tile(panel, tile.index, self.height, part.index, depth)
            if rest:
                with code.when(code.emit(f"icmp sge i64 {end_row}, {rows}")):
                    self._write_tile(panel, rows - rest, rest, part.index, depth)

    def _pack(self, panel: _Panel, first_term: Index, depth: Index) -> None:
        code, right = self.code, self.product.right
        with code.loop(0, depth) as loop:
            term = code.add(first_term, loop.index)
            source = code.moved(panel.right, self.dtype, self._offset(right, self.summed, term))
            row = vectors.read(code, source, self.dtype, panel.columns, right.strides[-1])
            row = vectors.splat(code, row, panel.columns)
            row = vectors.padded(code, row, panel.lanes, vectors.literal(0, self.dtype))
            vectors.write(code, self._packed_row(panel, loop.index), row)
            if self.summed[1:]:  # a table spares the tiles from dividing
                offset = Value(str(self._offset(self.product.left, self.summed, term)), torch.int64)
                vectors.write(code, code.moved(self._left_offsets, torch.int64, loop.index), offset)

    def _write_tile(
        self, panel: _Panel, first_row: Index, height: int, first_term: Index, depth: Index
    ) -> None:
        code, dtype, product = self.code, self.dtype, self.product
        lefts = self._row_pointers(panel.left, product.left, first_row, height)
        zero = Value("zeroinitializer", dtype, panel.lanes)
        with code.loop(0, depth, carried=[zero] * height) as loop:
            packed = vectors.read(code, self._packed_row(panel, loop.index), dtype, panel.lanes)
            if self.summed[1:]:
                entry = code.moved(self._left_offsets, torch.int64, loop.index)
                offset: Index = vectors.read(code, entry, torch.int64).name
            else:
                offset = self._offset(product.left, self.summed, code.add(first_term, loop.index))
            for row, left in enumerate(lefts):
                element = vectors.read(code, code.moved(left, dtype, offset), dtype)
                factors = vectors.splat(code, element, panel.lanes), packed
                name = code.intrinsic("fmuladd", zero.type, *factors, loop.carried[row])
                loop.carried[row] = zero._replace(name=name)
        targets = self._row_pointers(panel.target, product.target, first_row, height)
        for target, total in zip(targets, loop.carried, strict=True):
            self._store(target, vectors.lanes_of(code, total, range(panel.columns)), first_term)

    def _store(self, target: str, total: Value, first_term: Index) -> None:
        """Store a row of a tile, added to what earlier blocks of the sum have left there."""
        code = self.code
        if self.product.accumulate or first_term != 0:
            old = vectors.read(code, target, self.dtype, total.lanes)
            added = total._replace(name=code.emit(f"fadd {old}, {total.name}"))
            fresh = (
                "false" if self.product.accumulate else code.emit(f"icmp eq i64 {first_term}, 0")
            )
            total = total._replace(name=code.emit(f"select i1 {fresh}, {total}, {added}"))
        vectors.write(code, target, total)

    def _row_pointers(self, corner: str, view: View, first_row: Index, height: int) -> list[str]:
        code = self.code
        if len(self.rows) == 1:  # fixed distances, which need no register each
            stride = view.strides[self.rows[0]]
            first = code.moved(corner, self.dtype, code.times(first_row, stride))
            return [code.moved(first, self.dtype, row * stride) for row in range(height)]
        offsets = [self._offset(view, self.rows, code.add(first_row, row)) for row in range(height)]
        return [code.moved(corner, self.dtype, offset) for offset in offsets]

    def _packed_row(self, panel: _Panel, term: Index) -> str:
        return self.code.moved(self._packed, self.dtype, self.code.times(term, panel.lanes))

    def _offset(self, view: View, axes: list[int], index: Index) -> Index:
        """Of the view's element that comes `index`th along `axes`."""
        indices = self.code.unflatten(index, [view.shape[axis] for axis in axes])
        return self.code.offset(indices, [view.strides[axis] for axis in axes])

    def _count(self, axes: list[int]) -> int:
        return math.prod(self.product.target.shape[axis] for axis in axes)


def _even_part(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))
