"""Cuts a product into tiles that fit the vector registers, and into tasks for threads.

A *panel* is a few vectors' worth of the columns. A *tile* is a few rows of a panel. The sum is cut
into blocks of `depth` terms, so that a panel of the right operand fits the first-level cache.
"""

import math

from rltrain.compile.native.instructions import Product
from rltrain.compile.native.machine import Machine

PANEL_BYTES = 16_384  # half of a small first-level cache
MOST_TILES = 85  # of a task, so that the left operand's part stays in the second-level cache
BUSY_SUMS = 9  # with fewer sums in a tile, the multipliers wait for their own results
FAR_ROWS = 1.1  # how much longer a tile takes if its rows lie far apart, such as in six images
LONG_SUM = 4096  # terms; the operands of a longer one do not stay in the cache
THREADED_WORK = 1_000_000  # multiply-adds; below this, threads cost more than they give


class Tiling:
    """The sizes for one product. Only the tasks depend on the number of threads."""

    def __init__(self, product: Product, machine: Machine) -> None:
        target, left, right = product.target, product.left, product.right
        self.shape, axes = target.shape, range(len(target.shape) - 1)
        self.summed = [axis for axis in axes if not target.strides[axis]]
        self.summed.sort(key=lambda axis: -left.strides[axis])
        self.batch = [axis for axis in axes if target.strides[axis] and right.strides[axis]]
        self.rows = [axis for axis in axes if target.strides[axis] and not right.strides[axis]]

        self.lanes = machine.vector_bytes // target.dtype.itemsize
        vectors = min(machine.vector_registers // 8, math.ceil(self.shape[-1] / self.lanes))
        self.width = vectors * self.lanes
        self.panels = math.ceil(self.shape[-1] / self.width)
        self.terms = math.prod(self.shape[axis] for axis in self.summed)
        deepest = max(128, PANEL_BYTES // (self.width * target.dtype.itemsize))
        self.depth = _even_part(self.terms, math.ceil(self.terms / deepest))

        # Beside its sums, a tile needs registers for a row of the panel and for one element.
        tallest = min(8, (machine.vector_registers - vectors - 1) // vectors)
        choices = [(axis, height) for axis in self.rows[::-1] for height in range(tallest, 0, -1)]
        self.tile_axis: int | None = None  # the rows of a tile are neighbours along it
        self.height = 1
        if choices:
            nearest = min(self.rows, key=lambda axis: left.strides[axis])
            wastes = [
                _waste(self.shape[axis], height, vectors) * (1 if axis == nearest else FAR_ROWS)
                for axis, height in choices
            ]
            self.tile_axis, self.height = choices[wastes.index(min(wastes))]
        self.tile_counts = [
            math.ceil(self.shape[axis] / (self.height if axis == self.tile_axis else 1))
            for axis in self.rows
        ]
        self.tiles = math.prod(self.tile_counts)

        self.threaded = machine.threads > 1 and target.size >= THREADED_WORK
        entries = math.prod(self.shape[axis] for axis in self.batch)
        # Spare tasks even out the threads' work, but each task reads the operands again.
        per_thread = 1 if self.terms > LONG_SUM else 2
        wanted = math.ceil((per_thread * machine.threads if self.threaded else 1) / entries)
        blocks = math.ceil(self.tiles / MOST_TILES)
        self.task_panels = _even_part(self.panels, math.ceil(wanted / blocks))
        groups = math.ceil(self.panels / self.task_panels)
        self.task_tiles = _even_part(self.tiles, max(blocks, math.ceil(wanted / groups)))
        self.task_counts = entries, math.ceil(self.tiles / self.task_tiles), groups


def _waste(rows: int, height: int, vectors: int) -> float:
    """The time of tiles of this height over so many rows, as a multiple of the least possible."""
    whole, rest = divmod(rows, height)
    heights = [height] * whole + ([rest] if rest else [])
    return sum(max(each * vectors, BUSY_SUMS) + 0.5 for each in heights) / (rows * vectors)


def _even_part(total: int, parts: int) -> int:
    """The size of each of about so many equal parts."""
    return math.ceil(total / parts)
