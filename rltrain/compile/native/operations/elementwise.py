"""Operations that compute each element of the result from the same element of their arguments.

To add one, add its formula to `FORMULAS`. It gets the operation's arguments as expressions, numbers
included, all broadcast and in the dtype that torch would compute in.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from rltrain.compile.native.expressions import (
    Expr,
    NotLowered,
    checked,
    constant,
    load,
    maximum,
    minimum,
    where,
)
from rltrain.compile.native.functions import cos, exp, expm1, log, log1p, polynomial, sin, tanh
from rltrain.compile.native.operations.output import Output
from rltrain.compile.native.views import View


def sqrt(x: Expr) -> Expr:
    return x.apply("sqrt")


def _abs(x: Expr) -> Expr:
    return x.apply("abs") if x.dtype.is_floating_point else where(x < 0, -x, x)


def _rounding(op: str) -> Callable[[Expr], Expr]:
    return lambda x: x.apply(op) if x.dtype.is_floating_point else x


def _sign(x: Expr) -> Expr:
    return where(x > 0, 1, where(x < 0, -1, x.like(0)))


def _truth(x: Expr) -> Expr:
    return x.to(torch.bool)


def _clamp(x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    near_start = _abs(weight) < 0.5  # from the nearer end, so that both ends are exact
    share = where(near_start, weight, weight - 1)
    return share.apply("fma", end - start, where(near_start, start, end))


def _power(x: Expr, exponent: Expr) -> Expr:
    powers = {1: x, 2: x * x, 3: x * x * x}
    if x.dtype.is_floating_point:
        powers |= {0: x.like(1), -1: 1 / x, -2: 1 / (x * x), -3: 1 / (x * x * x)}
    if exponent.op != "constant" or exponent.value not in powers:
        raise NotLowered
    return powers[exponent.value]


def _remainder(x: Expr, divisor: Expr) -> Expr:
    if x.dtype == torch.float32 and divisor.op == "constant" and 0 < divisor.value < math.inf:
        x, divisor = x.to(torch.float64), divisor.to(torch.float64)  # exact for 2^29 multiples
        return _clamp(x - (x / divisor).apply("floor") * divisor, x.like(0), divisor)
    if x.dtype not in (torch.int32, torch.int64):
        raise NotLowered
    if divisor.op == "constant" and divisor.value > 0:
        rest = x.apply("rem", divisor)
        return where(rest < 0, rest + divisor, rest)
    divisor = checked(divisor, ~divisor.eq(0), ZeroDivisionError, "a remainder divides by zero")
    rest = x.apply("rem", where(divisor.eq(0) | divisor.eq(-1), 1, divisor))  # these would trap
    return where(rest.eq(0) | (rest < 0).eq(divisor < 0), rest, rest + divisor)


def _floor_divide(x: Expr, divisor: Expr) -> Expr:
    if x.dtype not in (torch.int32, torch.int64) or divisor.op != "constant" or divisor.value < 1:
        raise NotLowered
    return x / divisor - (x.apply("rem", divisor) < 0).to(x.dtype)


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def _silu_backward(grad: Expr, x: Expr) -> Expr:
    return grad * _sigmoid(x) * (1 + x * (1 - _sigmoid(x)))


def _softplus(x: Expr, beta: Any = 1, threshold: Any = 20) -> Expr:
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


def _softplus_backward(grad: Expr, x: Expr, beta: Expr, threshold: Expr) -> Expr:
    grown = exp(x * beta)
    return where(x * beta > threshold, grad, grad * grown / (grown + 1))


def _elu(x: Expr, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Expr:
    return where(x <= 0, expm1(x * input_scale) * alpha * scale, x * scale)


def _elu_backward(
    grad: Expr, alpha: Expr, scale: Expr, input_scale: Expr, is_result: Expr, x: Expr
) -> Expr:
    slope = x + alpha * scale if is_result.value else exp(x * input_scale) * alpha * scale
    return where(x <= 0, grad * input_scale * slope, grad * scale)


def _normal_cdf(x: Expr) -> Expr:
    """Formula 7.1.26 of Abramowitz and Stegun's Handbook of Mathematical Functions."""
    t = 1 / (1 + _abs(x) * (0.3275911 / math.sqrt(2)))
    series = polynomial(t, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    tail = series * exp(x * x * -0.5) * 0.5
    return where(x < 0, tail, 1 - tail)


def _gelu_backward(grad: Expr, x: Expr) -> Expr:
    return grad * (_normal_cdf(x) + x * exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)))


def _huber(x: Expr, target: Expr, reduction: Expr | None = None, delta: Any = 1) -> Expr:
    if reduction is None or reduction.value:
        raise NotLowered
    error, delta = _abs(x - target), x.like(delta)
    return where(error < delta, error * error * 0.5, delta * (error - delta * 0.5))


def _huber_backward(grad: Expr, x: Expr, target: Expr, reduction: Expr, delta: Expr) -> Expr:
    if reduction.value:
        raise NotLowered
    return grad * _clamp(x - target, -delta, delta)


FORMULAS: dict[str, Callable[..., Expr]] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "neg": lambda x: -x,
    "abs": _abs,
    "sign": _sign,
    "sgn": _sign,
    "reciprocal": lambda x: 1 / x,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow.Tensor_Scalar": _power,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round": _rounding("round"),
    "lerp": _lerp,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    # Comparisons and logic
    "eq": lambda a, b: a.eq(b),
    "ne": lambda a, b: ~a.eq(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": lambda x: ~x.eq(x),
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a.apply("xor", b),
    "bitwise_not": lambda x: ~x,
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_not": lambda x: ~_truth(x),
    # Exponentials, activations and losses
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
    "tanh_backward": lambda grad, y: grad * (-y).apply("fma", y, 1),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "relu": lambda x: maximum(x, 0),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    "silu": lambda x: x / (1 + exp(-x)),
    "silu_backward": _silu_backward,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
    "gelu": lambda x: x * _normal_cdf(x),
    "gelu_backward": _gelu_backward,
    "huber_loss": _huber,
    "huber_loss_backward": _huber_backward,
}


def _row(formula: Callable[..., Expr]) -> Callable[..., None]:
    signature = inspect.signature(formula)

    def row(output: Output, result: View, *args: Any, **kwargs: Any) -> None:
        dtype = _working_dtype(args[:2], result)

        def operand(value: Any) -> Expr | None:
            if isinstance(value, View):
                return load(value, result.shape).to(dtype)
            if not isinstance(value, int | float | None):
                raise NotLowered
            return None if value is None else constant(value, dtype)

        operands = [operand(value) for value in args]
        options = {name: operand(value) for name, value in kwargs.items()}
        try:
            signature.bind(*operands, **options)
        except TypeError:
            raise NotLowered from None  # an option that the formula does not know
        output.store(result, formula(*operands, **options))

    return row


def _working_dtype(operands: tuple[Any, ...], result: View) -> torch.dtype:
    """The result's dtype, unless the operands are wider, as in a comparison."""
    stand_ins = [
        torch.empty([0] if value.shape else [], dtype=value.dtype)
        if isinstance(value, View)
        else value
        for value in operands
        if isinstance(value, View | int | float)
    ]
    return torch.promote_types(torch.result_type(stand_ins[0], stand_ins[-1]), result.dtype)


ROWS = {name: _row(formula) for name, formula in FORMULAS.items()}
