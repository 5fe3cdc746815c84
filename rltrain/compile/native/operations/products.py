"""Matrix products, and convolutions as products over sliding windows."""

import itertools
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from rltrain.compile.native.expressions import NotLowered, load
from rltrain.compile.native.instructions import Product
from rltrain.compile.native.operations.output import Output
from rltrain.compile.native.views import View


def _contract(
    formula: str, output: Output, result: View, left: View, right: View, accumulate: bool = False
) -> None:
    """As `torch.einsum` does it: a letter names an axis, and those not in the result are summed."""
    if not result.dtype.is_floating_point or not left.dtype == right.dtype == result.dtype:
        raise NotLowered
    named = [
        dict(zip(letters, view.axes(), strict=True))
        for letters, view in zip(re.split(",|->", formula), (left, right, result), strict=True)
    ]
    sizes = {letter: size for axes in named for letter, (size, _) in axes.items()}
    left, right, result = (
        view.with_axes([axes.get(letter, (size, 0)) for letter, size in sizes.items()])
        for axes, view in zip(named, (left, right, result), strict=True)
    )
    output.program.append(Product(result, left, right, accumulate))


def _multiply_and_add(
    formula: str,
    output: Output,
    result: View,
    bias: View,
    left: View,
    right: View,
    beta: float = 1,
    alpha: float = 1,
) -> None:
    product = output.temporary(result.dtype, result.shape)
    _contract(formula, output, product, left, right)
    value = load(product) * alpha
    output.store(result, value + load(bias, result.shape) * beta if beta else value)


class _Convolution:
    """The geometry of a convolution of `[batch, channels, *image]` with `[out, in, *kernel]`."""

    def __init__(
        self,
        x: View,
        weight: View,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        transposed: bool,
        output_padding: list[int],
        groups: int,
    ) -> None:
        self.kernel = weight.shape[2:]
        rank = len(self.kernel)
        if transposed or groups != 1 or set(dilation) != {1} or len(x.shape) != rank + 2:
            raise NotLowered
        self.stride, self.padding = (stride * rank)[:rank], (padding * rank)[:rank]
        places, taps = "pqr"[:rank], "uvw"[:rank]
        # The letters of the three tensors' axes, for `_contract`.
        self.windows, self.weight, self.result = f"ni{places}{taps}", f"oi{taps}", f"no{places}"

    def frame(self, output: Output, x: View) -> tuple[View, View]:
        """Zeros with room for `x` and its padding, and the place of `x` in them."""
        image = [size + 2 * pad for size, pad in zip(x.shape[2:], self.padding, strict=True)]
        frame = output.temporary(x.dtype, (x.shape[0], *image, x.shape[1]))
        batch, *image_axes, channels = frame.axes()  # channels come last in memory
        inside = frame = frame.with_axes([batch, channels, *image_axes])
        output.store(frame, 0)
        for axis, pad in enumerate(self.padding, start=2):
            inside = inside.narrow(axis, pad, x.shape[axis])
        return frame, inside

    def windows_of(self, output: Output, x: View) -> View:
        """`[batch, channels, *places, *kernel]`: what the kernel covers at each place."""
        if any(self.padding):
            frame, inside = self.frame(output, x)
            output.store(inside, load(x))
            return self.slide(frame)
        return self.slide(x)

    def slide(self, padded: View) -> View:
        image = list(zip(padded.axes()[2:], self.kernel, self.stride, strict=True))
        places = [((size - taps) // hop + 1, hop * step) for (size, step), taps, hop in image]
        covered = [(taps, step) for (_, step), taps, _ in image]
        return padded.with_axes(padded.axes()[:2] + places + covered)


def _convolution(
    output: Output, result: View, x: View, weight: View, bias: View | None, *geometry: Any
) -> None:
    conv = _Convolution(x, weight, *geometry)
    product = result._replace(buffer=output.new_buffer()) if bias else result
    formula = f"{conv.windows},{conv.weight}->{conv.result}"
    _contract(formula, output, product, conv.windows_of(output, x), weight)
    if bias:
        by_channel = bias.unsqueeze(*range(1, len(conv.kernel) + 1))
        output.store(result, load(product) + load(by_channel, result.shape))


def _convolution_backward(
    output: Output, results: list[View | None], grad: View, x: View, weight: View, *options: Any
) -> None:
    by_x, by_weight, by_bias = results
    _bias_sizes, *geometry, _wanted = options
    conv = _Convolution(x, weight, *geometry)
    if by_x:
        _add_up_windows(output, conv, by_x, grad, weight)
    if by_weight:
        formula = f"{conv.windows},{conv.result}->{conv.weight}"
        _contract(formula, output, by_weight, conv.windows_of(output, x), grad)
    if by_bias:
        others = [0, *range(2, len(grad.shape))]
        total = output.reduce("sum", load(grad), grad.shape, others)
        output.store(by_bias.unsqueeze(*others), load(total))


def _add_up_windows(
    output: Output, conv: _Convolution, by_x: View, grad: View, weight: View
) -> None:
    """The input's gradient. Windows overlap, so a product takes a stride's worth of the kernel."""
    frame, inside = conv.frame(output, by_x)
    formula = f"{conv.result},{conv.weight}->{conv.windows}"
    starts = [range(0, taps, hop) for taps, hop in zip(conv.kernel, conv.stride, strict=True)]
    for corner in itertools.product(*starts):
        windows, part = conv.slide(frame), weight
        for axis, start in enumerate(corner, start=-len(corner)):
            taps = min(conv.stride[axis], conv.kernel[axis] - start)
            windows, part = windows.narrow(axis, start, taps), part.narrow(axis, start, taps)
        _contract(formula, output, windows, grad, part, accumulate=True)
    output.store(by_x, load(inside))


ROWS: dict[str, Callable[..., None]] = {
    "dot": partial(_contract, "k,k->"),
    "mv": partial(_contract, "mk,k->m"),
    "mm.default": partial(_contract, "mk,kn->mn"),
    "bmm.default": partial(_contract, "bmk,bkn->bmn"),
    "addmm.default": partial(_multiply_and_add, "mk,kn->mn"),
    "baddbmm.default": partial(_multiply_and_add, "bmk,bkn->bmn"),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}
