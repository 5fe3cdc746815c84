"""exp, log, tanh and their kin for float32, written out in arithmetic that works on vectors.

`ERROR_BOUNDS` gives each one's largest error, in units of the result's last place. NaN and the
infinities give what torch gives. sin and cos keep their bound up to `WIDEST_ANGLE`.
"""

import math
from collections.abc import Callable, Sequence

import torch

from rltrain.compile.native.expressions import Expr, NotLowered, maximum, minimum, node, where

ERROR_BOUNDS = {"exp": 1.5, "expm1": 2.5, "tanh": 3.5, "log": 2.5, "log1p": 4.0}
ERROR_BOUNDS |= {"sin": 1.0, "cos": 1.0}
WIDEST_ANGLE = 1e8  # beyond it, neighbouring floats are more than a whole turn apart

_ROUNDER = 1.5 * 2**23  # adding it leaves a float's nearest whole number in the sum's low bits
_LN2_HEAD = 45_426 / 2**16  # so short that its product with an exponent is exact
_LN2_TAIL = math.log(2) - _LN2_HEAD
_PI_HEAD = round(math.pi * 2**25) / 2**25  # likewise, in float64
_PI_TAIL = math.pi - _PI_HEAD + math.sin(math.pi)  # the last term is what math.pi lacks
_ROOT_HALF_BITS = 0x3F3504F3  # the square root of a half


def _function(name: str) -> Callable[[Expr], Expr]:
    def call(x: Expr) -> Expr:
        if x.dtype != torch.float32:
            raise NotLowered
        return x.apply(name)

    return call


# Each is one node while the passes run. `written_out` replaces it at the end.
exp, expm1, tanh, log, log1p = map(_function, ("exp", "expm1", "tanh", "log", "log1p"))
sin, cos = map(_function, ("sin", "cos"))


def written_out(expression: Expr) -> Expr:
    """The arithmetic that stands for this node, if it is one of the functions."""
    formula = _FORMULAS.get(expression.op)
    return formula(*expression.args) if formula else expression


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients start with the constant term."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.apply("fma", x, coefficient)
    return total


def _split(x: Expr) -> tuple[Expr, Expr]:
    """A whole `n` and a small `p`, with `exp(x) = 2 ** n * (1 + p)`."""
    shifted = x.apply("fma", 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    rest = n.apply("fma", -_LN2_TAIL, n.apply("fma", -_LN2_HEAD, x))
    series = polynomial(rest, [1 / math.factorial(power) for power in range(2, 8)])
    return _bits(shifted) - _bits(x.like(_ROUNDER)), series.apply("fma", rest * rest, rest)


def _exp(x: Expr) -> Expr:
    n, p = _split(minimum(maximum(x, -105), 89))
    half = n.apply("shift_right", 1)  # two factors, since 2 ** n itself may not fit a float
    first = _two_to(half)
    return p.apply("fma", first, first) * _two_to(n - half)


def _expm1(x: Expr) -> Expr:
    n, p = _split(minimum(maximum(x, -30), 89))
    half = _two_to(n - 1)  # 2 ** n itself may not fit a float
    return p.apply("fma", half, half - 0.5) * 2


def _tanh(x: Expr) -> Expr:
    # Through expm1, since exp would lose the digits near 0.
    n, p = _split(minimum(maximum(x, -10), 10) * 2)
    scale = _two_to(n)
    grown = p.apply("fma", scale, scale - 1)
    return grown / (grown + 2)


def _log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    # x = 2 ** n * m, where m lies between the roots of a half and of two.
    moved = _bits(where(subnormal, x * 2.0**24, x)) - _ROOT_HALF_BITS
    n = moved.apply("shift_right", 23).to(torch.float32)
    n = where(subnormal, n - 24, n)
    m = _float((moved & (2**23 - 1)) + _ROOT_HALF_BITS)
    s = (m - 1) / (m + 1)  # log(m) = 2 * atanh(s)
    series = polynomial(s * s, [2 / power for power in (3, 5, 7, 9)])
    log_m = series.apply("fma", s * s * s, s * 2)
    result = n.apply("fma", _LN2_HEAD, n.apply("fma", _LN2_TAIL, log_m))
    special = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def _log1p(x: Expr) -> Expr:
    rounded = x + 1
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return _log(rounded) + lost


def _sine(x: Expr, half_turns_ahead: float = 0.0) -> Expr:
    """`sin(x + half_turns_ahead * pi)`. In float64, taking off whole turns loses nothing."""
    x = x.to(torch.float64)
    n = (x * (1 / math.pi) + half_turns_ahead).apply("round")
    taken = n - half_turns_ahead
    rest = minimum(maximum(x - taken * _PI_HEAD - taken * _PI_TAIL, -math.pi / 2), math.pi / 2)
    terms = [(-1) ** power / math.factorial(2 * power + 1) for power in range(7)]
    value = rest * polynomial(rest * rest, terms)
    return where((n * 0.5).apply("floor").eq(n * 0.5), value, -value).to(torch.float32)


def _two_to(n: Expr) -> Expr:
    return _float((n + 127).apply("shift_left", 23))


def _bits(x: Expr) -> Expr:
    return node("reinterpret", torch.int32, x)


def _float(bits: Expr) -> Expr:
    return node("reinterpret", torch.float32, bits)


_FORMULAS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
    "log1p": _log1p,
    "sin": _sine,
    "cos": lambda x: _sine(x, 0.5),
}
