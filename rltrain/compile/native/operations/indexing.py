"""Operations that read or write at indices which a tensor holds. Every index is checked."""

from collections.abc import Callable
from functools import partial

import torch

from rltrain.compile.native.expressions import (
    Expr,
    NotLowered,
    checked,
    constant,
    gather,
    load,
    where,
)
from rltrain.compile.native.instructions import Scatter
from rltrain.compile.native.operations.output import Output
from rltrain.compile.native.views import Shape, View

Places = tuple[View, Expr]  # for each element, a place in a tensor and an offset from it


def _offset(x: View, axis: int, index: View, shape: Shape, from_end: bool) -> Expr:
    """How far `index` moves along an axis of `x`. With `from_end`, -1 is the last entry."""
    if index.dtype not in (torch.int32, torch.int64) or not x.shape:
        raise NotLowered
    size, entry = x.shape[axis], load(index, shape).to(torch.int64)
    entry = where(entry < 0, entry + size, entry) if from_end else entry
    message = f"an index is out of range for an axis of size {size}"
    return checked(entry, (entry >= 0) & (entry < size), IndexError, message) * x.strides[axis]


def _places_of_indices(x: View, indices: list[View | None], from_end: bool = True) -> Places:
    """Where the elements of `x[indices]` are."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    rank = max(len(index.shape) for index in given.values())
    padded = [(1,) * (rank - len(index.shape)) + index.shape for index in given.values()]
    indexed = [(max(sizes), 0) for sizes in zip(*padded, strict=True)]
    others = [axis for place, axis in enumerate(x.axes()) if place not in given]
    # The indices' axes take the place of those they index, or come first if those lie apart.
    first = min(given) if max(given) - min(given) < len(given) else 0
    base = x.with_axes(others[:first] + indexed + others[first:])
    offsets = []
    for axis, index in given.items():
        aligned = index.with_axes(index.axes() + [(1, 0)] * len(others[first:]))
        offsets.append(_offset(x, axis, aligned, base.shape, from_end))
    return base, sum(offsets[1:], offsets[0])


def _places_along(x: View, dim: int, index: View) -> Places:
    """Where the elements of `x.gather(dim, index)` are."""
    if len(index.shape) != len(x.shape):
        raise NotLowered
    offset = _offset(x, dim, index, index.shape, from_end=False)
    strides = list(x.strides)
    strides[dim] = 0
    return x._replace(shape=index.shape, strides=tuple(strides)), offset


def _index(output: Output, result: View, x: View, indices: list[View | None]) -> None:
    output.store(result, gather(x, *_places_of_indices(x, indices)))


def _index_select(output: Output, result: View, x: View, dim: int, index: View) -> None:
    if not x.shape or not index.shape:
        raise NotLowered
    indices: list[View | None] = [None] * (dim % len(x.shape))
    output.store(result, gather(x, *_places_of_indices(x, [*indices, index], from_end=False)))


def _gather(
    output: Output, result: View, x: View, dim: int, index: View, sparse_grad: bool = False
) -> None:
    output.store(result, gather(x, *_places_along(x, dim, index)))


def _put(
    output: Output, result: View, x: View, places: Places, value: Expr, accumulate: bool
) -> None:
    base, offset = places
    scatter = Scatter([base], [value.to(result.dtype), offset], result, accumulate)
    if scatter.spoils_its_input():
        raise NotLowered
    if result != x:
        output.store(result, load(x))
    output.program.append(scatter)


def _index_put(
    output: Output,
    result: View,
    x: View,
    indices: list[View | None],
    values: View,
    accumulate: bool = False,
) -> None:
    places = _places_of_indices(result, indices)
    if len(values.shape) > len(places[0].shape):
        raise NotLowered
    _put(output, result, x, places, load(values, places[0].shape), accumulate)


def _scatter(
    accumulate: bool,
    output: Output,
    result: View,
    x: View,
    dim: int,
    index: View,
    source: View | float,
) -> None:
    places = _places_along(result, dim, index)
    if not isinstance(source, View):
        value = constant(source, result.dtype)
    elif len(source.shape) == len(index.shape):
        value = load(source._replace(shape=index.shape))
    else:
        raise NotLowered
    _put(output, result, x, places, value, accumulate)


ROWS: dict[str, Callable[..., None]] = {
    "index": _index,
    "index_select": _index_select,
    "gather": _gather,
    "index_put": _index_put,
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
}
