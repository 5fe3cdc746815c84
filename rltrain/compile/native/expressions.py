"""Expressions: how one element of a result follows from elements of views.

They are built with Python's operators, so a formula reads as it would on tensors. Equal
expressions are the same object, and so are computed once.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from rltrain.compile.native.views import Buffer, Shape, View

DTYPES = {
    torch.float32: np.float32,
    torch.float64: np.float64,
    torch.int64: np.int64,
    torch.int32: np.int32,
    torch.int16: np.int16,
    torch.int8: np.int8,
    torch.uint8: np.uint8,
    torch.bool: np.bool_,
}
_POSITIONS = Buffer("position")  # holds its own offsets, and so needs no memory


class NotLowered(Exception):
    """The compiler cannot express this use of an operation, so torch will run it."""


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """A node of an expression. `emit/values.py` gives the meaning of each `op`."""

    op: str
    dtype: torch.dtype
    args: tuple["Expr", ...]
    view: View | None  # of a load, a gather or a position; it has the shape of the loop
    value: Any  # a constant's number, all that a gather may read, or a check's error

    def to(self, dtype: torch.dtype) -> "Expr":
        """The value in another dtype, converted as torch converts it."""
        if dtype == self.dtype:
            return self
        if self.op == "cast" and self.args[0].dtype == torch.bool:
            return self.args[0].to(dtype)
        return ~self.eq(0) if dtype == torch.bool else node("cast", dtype, self)

    def like(self, other: "Operand") -> "Expr":
        """`other` as an expression: a number takes this one's dtype."""
        return other if isinstance(other, Expr) else constant(other, self.dtype)

    def apply(self, op: str, *others: "Operand") -> "Expr":
        """An operation whose operands and result all have this one's dtype."""
        return node(op, self.dtype, self, *map(self.like, others))

    def eq(self, other: "Operand") -> "Expr":
        return node("eq", torch.bool, self, self.like(other))

    def __lt__(self, other: "Operand") -> "Expr":
        return node("lt", torch.bool, self, self.like(other))

    def __le__(self, other: "Operand") -> "Expr":
        return node("le", torch.bool, self, self.like(other))

    def __gt__(self, other: "Operand") -> "Expr":
        return self.like(other) < self

    def __ge__(self, other: "Operand") -> "Expr":
        return self.like(other) <= self

    def __add__(self, other: "Operand") -> "Expr":
        return self.apply("add", other)

    def __sub__(self, other: "Operand") -> "Expr":
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> "Expr":
        return self.like(other) - self

    def __mul__(self, other: "Operand") -> "Expr":
        return self if self.like(other) is self.like(1) else self.apply("mul", other)

    def __truediv__(self, other: "Operand") -> "Expr":
        return self.apply("div", other)

    def __rtruediv__(self, other: float) -> "Expr":
        return self.like(other) / self

    def __neg__(self) -> "Expr":
        return self.apply("neg")

    def __and__(self, other: "Operand") -> "Expr":
        return self.apply("and", other)

    def __or__(self, other: "Operand") -> "Expr":
        return self.apply("or", other)

    def __invert__(self) -> "Expr":
        return self.apply("xor", -1)

    def __bool__(self) -> bool:
        raise TypeError("An expression has no value while it is compiled. Use where().")

    __radd__, __rmul__ = __add__, __mul__


Operand = Expr | float
_nodes: WeakValueDictionary[object, Expr] = WeakValueDictionary()


def node(
    op: str, dtype: torch.dtype, *args: Expr, view: View | None = None, value: Any = None
) -> Expr:
    """The one expression with these fields."""
    # As numbers, -0.0 equals 0.0 and NaN does not equal itself.
    key = op, dtype, args, view, repr(value) if op == "constant" else value
    return _nodes.setdefault(key, Expr(op, dtype, args, view, value))


def constant(number: float, dtype: torch.dtype) -> Expr:
    """A Python number, rounded or wrapped to fit `dtype`."""
    with np.errstate(all="ignore"):
        return node("constant", dtype, value=np.array(number).astype(DTYPES[dtype]).item())


def load(view: View, shape: Shape | None = None) -> Expr:
    """The elements of `view`, broadcast to `shape` if that is given."""
    return node("load", view.dtype, view=view.broadcast(view.shape if shape is None else shape))


def position(shape: Shape, strides: Shape) -> Expr:
    """`sum(i * strides)` for element `i` of a loop over `shape`."""
    return node("position", torch.int64, view=View(_POSITIONS, torch.int64, 0, shape, strides))


def gather(source: View, base: View, offset: Expr) -> Expr:
    """The elements of `source` that lie `offset` elements after those of `base`."""
    return node("gather", source.dtype, offset, view=base, value=source)


def checked(value: Expr, valid: Expr, error: type[Exception], message: str) -> Expr:
    """`value`. Where it is not `valid` it is 0, and the function ends with that error."""
    return node("checked", value.dtype, value, valid, value=(error, message))


def where(condition: Expr, yes: Operand, no: Operand) -> Expr:
    """`yes` where the condition holds, else `no`. One of the two may be a number."""
    typed = yes if isinstance(yes, Expr) else no
    assert isinstance(typed, Expr)
    return node("where", typed.dtype, condition.to(torch.bool), typed.like(yes), typed.like(no))


def maximum(a: Expr, b: Operand) -> Expr:
    """The larger, or NaN if either is."""
    return where(_or_nan(a < b, a.like(b)), b, a)


def minimum(a: Expr, b: Operand) -> Expr:
    """The smaller, or NaN if either is."""
    return where(_or_nan(a > b, a.like(b)), b, a)


def _or_nan(condition: Expr, value: Expr) -> Expr:
    is_number = value.op == "constant" and not math.isnan(value.value)
    if is_number or not value.dtype.is_floating_point:
        return condition
    return condition | ~value.eq(value)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, each after its arguments. No recursion, since chains can be long."""
    done: dict[Expr, None] = {}
    waiting = list(roots)[::-1]
    while waiting:
        if missing := [arg for arg in waiting[-1].args if arg not in done]:
            waiting += reversed(missing)
        else:
            done[waiting.pop()] = None
    return list(done)


def rewritten(roots: Iterable[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """The roots after `change` has replaced each node, from the leaves up."""
    roots, new = list(roots), dict[Expr, Expr]()
    for old in walk(roots):
        args = tuple(new[arg] for arg in old.args)
        same = args == old.args
        new[old] = change(
            old if same else node(old.op, old.dtype, *args, view=old.view, value=old.value)
        )
    return [new[root] for root in roots]


def with_views(roots: Iterable[Expr], change: Callable[[View], View]) -> list[Expr]:
    """The roots with each of their views changed, to suit a loop of another shape."""

    def moved(old: Expr) -> Expr:
        if old.view is None:
            return old
        return node(old.op, old.dtype, *old.args, view=change(old.view), value=old.value)

    return rewritten(roots, moved)
