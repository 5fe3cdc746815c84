"""Operations that fill a tensor, or copy elements without changing them."""

from collections.abc import Callable
from typing import Any

import torch

from rltrain.compile.native.expressions import NotLowered, load, position
from rltrain.compile.native.operations.output import Output
from rltrain.compile.native.views import View


def _filling_with(number: float) -> Callable[..., None]:
    # The other arguments only give the result's shape and dtype.
    return lambda output, result, *args, **options: output.store(result, number)


def _fill(output: Output, result: View, *args: Any, **options: Any) -> None:
    """The value, a number or a tensor, is the last argument."""
    value = args[-1]
    output.store(result, load(value, result.shape) if isinstance(value, View) else value)


def _copy(output: Output, result: View, old: View, source: Any, non_blocking: bool = False) -> None:
    _fill(output, result, source)


def _arange(output: Output, result: View, *bounds: float, **options: Any) -> None:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    count = position(result.shape, (1,))
    if result.dtype.is_floating_point:
        count = count.to(torch.float64)
    elif isinstance(start + step, float):
        raise NotLowered
    output.store(result, count * step + start)


def _cat(output: Output, result: View, parts: list[View], dim: int = 0) -> None:
    start = 0
    for part in parts:
        output.store(result.narrow(dim, start, part.shape[dim]), load(part))
        start += part.shape[dim]


def _stack(output: Output, result: View, parts: list[View], dim: int = 0) -> None:
    dim %= len(result.shape)
    _cat(output, result, [part.unsqueeze(dim) for part in parts], dim)


def _slice_backward(
    output: Output, result: View, grad: View, sizes: Any, dim: int, start: int, end: int, step: int
) -> None:
    taken = range(result.shape[dim])[start:end:step]
    output.store(result, 0)
    output.store(result.narrow(dim, taken.start, len(taken), step), load(grad))


def _select_backward(
    output: Output, result: View, grad: View, sizes: Any, dim: int, index: int
) -> None:
    dim, index = dim % len(result.shape), index % result.shape[dim]
    _slice_backward(output, result, grad.unsqueeze(dim), sizes, dim, index, index + 1, 1)


# Zeros for `empty` too, so that what a function reads never depends on what ran before it.
_ZEROS = "zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty"
_FILLS = "full", "full_like", "new_full", "fill", "scalar_tensor", "clone", "_to_copy"

ROWS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(_ZEROS, _filling_with(0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _filling_with(1)),
    **dict.fromkeys(_FILLS, _fill),
    "copy": _copy,
    "arange": _arange,
    "cat": _cat,
    "stack": _stack,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
}
