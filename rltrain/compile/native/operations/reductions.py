"""Operations that combine elements along some axes, and those built from them, such as softmax."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from rltrain.compile.native.expressions import Expr, NotLowered, load, position, where
from rltrain.compile.native.functions import exp, log
from rltrain.compile.native.operations.elementwise import sqrt
from rltrain.compile.native.operations.output import Output
from rltrain.compile.native.views import View, dense

Dims = int | Sequence[int] | None


class _Along:
    """Reduces expressions that have the shape of `x`, along the axes that `dim` names."""

    def __init__(self, output: Output, x: View, dim: Dims) -> None:
        named = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
        self.axes = [axis % len(x.shape) for axis in named] if x.shape else []
        self.count = math.prod(x.shape[axis] for axis in self.axes)
        self._output, self._shape = output, x.shape

    def reduced(self, kind: str, value: Expr) -> Expr:
        """One element for each that is left, ready for `store`."""
        return load(self._output.reduce(kind, value, self._shape, self.axes))

    def spread(self, kind: str, value: Expr) -> Expr:
        """The reduced value, repeated to the shape of `x`."""
        return load(self._output.reduce(kind, value, self._shape, self.axes), self._shape)

    def store(self, result: View, value: Expr) -> None:
        """The result may have kept the reduced axes, or not."""
        kept = len(result.shape) == len(self._shape)
        self._output.store(result if kept else result.unsqueeze(*self.axes), value)


def _reduction(
    kind: str,
    output: Output,
    result: View,
    x: View,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> None:
    along = _Along(output, x, dim)
    along.store(result, along.reduced(kind, load(x).to(result.dtype)))


def _test(
    kind: str, output: Output, result: View, x: View, dim: int | None = None, keepdim: bool = False
) -> None:
    along = _Along(output, x, dim)
    along.store(result, along.reduced(kind, load(x).to(torch.bool)))


def _mean(
    output: Output,
    result: View,
    x: View,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> None:
    along = _Along(output, x, dim)
    along.store(result, along.reduced("sum", load(x).to(result.dtype)) / along.count)


def _spread(
    finish: Callable[[Expr], Expr],
    output: Output,
    result: View,
    x: View,
    dim: Dims = None,
    correction: float | None = None,
    keepdim: bool = False,
) -> None:
    along, wide = _Along(output, x, dim), load(x).to(torch.float64)
    centred = wide - along.spread("sum", wide) / along.count
    freedom = max(along.count - (1 if correction is None else correction), 0)
    along.store(result, finish(along.reduced("sum", centred * centred) / freedom))


def _norm(
    output: Output, result: View, x: View, ord: float = 2, dim: Dims = None, keepdim: bool = False
) -> None:
    along = _Along(output, x, dim)
    if ord != 2:
        raise NotLowered
    if along.count == 1:  # exact, as in torch, even where the square would overflow
        along.store(result, load(x).apply("abs"))
    else:
        along.store(result, sqrt(along.reduced("sum", load(x) * load(x))))


def _place_of(
    kind: str, output: Output, result: View, x: View, dim: int | None = None, keepdim: bool = False
) -> None:
    """The first place of the extreme, where NaN beats every number."""
    along, value = _Along(output, x, dim), load(x)
    if dim is None:
        strides = dense(x.buffer, x.dtype, x.shape).strides
    else:
        strides = tuple(int(axis in along.axes) for axis in range(len(x.shape)))
    is_extreme = value.eq(along.spread(kind, value)) | ~value.eq(value)
    places = where(is_extreme, position(x.shape, strides), along.count)
    along.store(result, along.reduced("min", places))


def _extreme_and_place(
    kind: str, output: Output, results: list[View], x: View, dim: int, keepdim: bool = False
) -> None:
    _reduction(kind, output, results[0], x, dim)
    _place_of(kind, output, results[1], x, dim)


def _softmax(output: Output, result: View, x: View, dim: int, half_to_float: bool) -> None:
    along = _Along(output, x, dim)
    weights = load(output.computed(exp(load(x) - along.spread("max", load(x))), x.shape))
    output.store(result, weights / along.spread("sum", weights))


def _log_softmax(output: Output, result: View, x: View, dim: int, half_to_float: bool) -> None:
    along = _Along(output, x, dim)
    shifted = load(x) - along.spread("max", load(x))
    output.store(result, shifted - log(along.spread("sum", exp(shifted))))


def _softmax_backward(
    output: Output, result: View, grad: View, y: View, dim: int, input_dtype: Any
) -> None:
    mean_grad = _Along(output, y, dim).spread("sum", load(grad) * load(y))
    output.store(result, load(y) * (load(grad) - mean_grad))


def _log_softmax_backward(
    output: Output, result: View, grad: View, y: View, dim: int, input_dtype: Any
) -> None:
    total_grad = _Along(output, y, dim).spread("sum", load(grad))
    output.store(result, load(grad) - exp(load(y)) * total_grad)


def _layer_norm(
    output: Output,
    results: list[View],
    x: View,
    last_sizes: list[int],
    weight: View | None,
    bias: View | None,
    epsilon: float,
) -> None:
    result, mean, inverse_std = results
    along = _Along(output, x, range(-len(last_sizes), 0))
    along.store(mean, along.reduced("sum", load(x)) / along.count)
    centred = load(x) - load(mean, x.shape)
    variance = along.reduced("sum", centred * centred) / along.count
    along.store(inverse_std, 1 / sqrt(variance + epsilon))
    value = centred * load(inverse_std, x.shape) * (load(weight, x.shape) if weight else 1)
    output.store(result, value + load(bias, x.shape) if bias else value)


def _layer_norm_backward(
    output: Output,
    results: list[View | None],
    grad: View,
    x: View,
    last_sizes: list[int],
    mean: View,
    inverse_std: View,
    weight: View | None,
    bias: View | None,
    wanted: list[bool],
) -> None:
    by_x, by_weight, by_bias = results
    normalized = (load(x) - load(mean, x.shape)) * load(inverse_std, x.shape)
    if by_x:
        along = _Along(output, x, range(-len(last_sizes), 0))
        scaled = load(grad) * (load(weight, x.shape) if weight else 1)
        shared = along.spread("sum", scaled) + normalized * along.spread("sum", scaled * normalized)
        output.store(by_x, load(inverse_std, x.shape) * (scaled - shared * (1 / along.count)))
    rows = range(len(x.shape) - len(last_sizes))
    for result, terms in ((by_weight, load(grad) * normalized), (by_bias, load(grad))):
        if result:
            output.store(result.unsqueeze(*rows), load(output.reduce("sum", terms, x.shape, rows)))


ROWS: dict[str, Callable[..., None]] = {
    "sum": partial(_reduction, "sum"),
    "amax": partial(_reduction, "max"),
    "amin": partial(_reduction, "min"),
    "max.default": partial(_reduction, "max"),
    "min.default": partial(_reduction, "min"),
    "max.dim": partial(_extreme_and_place, "max"),
    "min.dim": partial(_extreme_and_place, "min"),
    "argmax": partial(_place_of, "max"),
    "argmin": partial(_place_of, "min"),
    **dict.fromkeys(("any.default", "any.dim"), partial(_test, "max")),
    **dict.fromkeys(("all.default", "all.dim"), partial(_test, "min")),
    "mean": _mean,
    "var.correction": partial(_spread, lambda variance: variance),
    "std.correction": partial(_spread, sqrt),
    "linalg_vector_norm": _norm,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
}
