"""Writes the code that computes expressions, for one element or for a vector of neighbours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch

from rltrain.compile.native.emit import vectors
from rltrain.compile.native.emit.writer import Index, Value, Writer, type_of
from rltrain.compile.native.expressions import Expr
from rltrain.compile.native.views import View

# LLVM's instruction for floats, signed integers, unsigned integers and booleans.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add", "or"),
    "sub": ("fsub", "sub", "sub", "xor"),
    "mul": ("fmul", "mul", "mul", "and"),
    "div": ("fdiv", "sdiv", "udiv", "udiv"),
    "rem": ("frem", "srem", "urem", "urem"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule", "icmp ule"),
    "and": ("and",) * 4,
    "or": ("or",) * 4,
    "xor": ("xor",) * 4,
    "shift_left": ("shl",) * 4,
    "shift_right": ("ashr", "ashr", "lshr", "lshr"),
}
_INTRINSICS = {
    "sqrt": "sqrt",
    "abs": "fabs",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "round": "roundeven",
    "fma": "fmuladd",  # a * b + c
}


@dataclass(frozen=True)
class Place:
    """A place in a loop nest: `lanes` neighbours along `axis`, from the element at `indices`."""

    code: Writer
    indices: Sequence[Index] = ()
    axis: int = 0
    lanes: int = 1
    known: dict[Expr, Value] = field(default_factory=dict)
    _offsets: dict[tuple[int, ...], Index] = field(default_factory=dict)

    def along(self, axes: Sequence[int], indices: Sequence[Index], lanes: int = 1) -> "Place":
        """The place at other indices along these axes. What is known must not depend on them."""
        new = dict(enumerate(self.indices)) | dict(zip(axes, indices, strict=True))
        known = dict(self.known)
        return replace(self, indices=list(new.values()), lanes=lanes, known=known, _offsets={})

    def compute(self, nodes: Iterable[Expr]) -> None:
        """Make these nodes known. Each must come after its arguments."""
        for node in nodes:
            if node not in self.known:
                self.known[node] = self._value(node, [self.known[arg] for arg in node.args])

    def vector(self, node: Expr) -> Value:
        """A known node with a value in every lane."""
        return vectors.splat(self.code, self.known[node], self.lanes)

    def pointer(self, view: View) -> str:
        """To the view's element at this place."""
        return self.code.moved(self.code.pointer(view), view.dtype, self._offset(view))

    def stride(self, view: View) -> int:
        """How far apart the lanes lie in the view."""
        return view.strides[self.axis] if self.lanes > 1 else 0

    def _offset(self, view: View) -> Index:
        if view.strides not in self._offsets:
            self._offsets[view.strides] = self.code.offset(self.indices, view.strides)
        return self._offsets[view.strides]

    def _value(self, node: Expr, args: list[Value]) -> Value:
        """A value that is the same in all lanes stays a single number."""
        if node.op == "constant":
            return vectors.literal(node.value, node.dtype)
        if node.view is None:
            lanes = max(arg.lanes for arg in args)
            # So does a shared condition, since a branch on it is much faster than a mask.
            first = int(node.op == "where")
            args[first:] = [vectors.splat(self.code, arg, lanes) for arg in args[first:]]
            return Value(_operation(self.code, node, args), node.dtype, lanes)
        if node.op == "position":
            return self._position(node.view)
        return self._read(node.view, *args)

    def _position(self, view: View) -> Value:
        first = Value(str(self.code.add(view.start, self._offset(view))), torch.int64)
        if not self.stride(view):
            return first
        steps = ", ".join(f"i64 {lane * self.stride(view)}" for lane in range(self.lanes))
        name = self.code.emit(f"add {vectors.splat(self.code, first, self.lanes)}, <{steps}>")
        return Value(name, torch.int64, self.lanes)

    def _read(self, view: View, offset: Value | None = None) -> Value:
        code, pointer, stride = self.code, self.pointer(view), self.stride(view)
        if offset is None or offset.lanes == 1:
            pointer = code.moved(pointer, view.dtype, offset.name if offset else 0)
            return vectors.read(code, pointer, view.dtype, self.lanes, stride)
        offsets = [
            code.add(vectors.lane(code, offset, lane).name, lane * stride)
            for lane in range(self.lanes)
        ]
        places = [code.moved(pointer, view.dtype, offset) for offset in offsets]
        return vectors.joined(code, [vectors.read(code, place, view.dtype) for place in places])


def _operation(code: Writer, node: Expr, args: list[Value]) -> str:
    first, result = args[0], type_of(node.dtype, args[0].lanes)
    if node.op in _INSTRUCTIONS:
        return code.emit(f"{_INSTRUCTIONS[node.op][_kind(first.dtype)]} {first}, {args[1].name}")
    if node.op in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[node.op], result, *args)
    match node.op:
        case "neg" if node.dtype.is_floating_point:
            return code.emit(f"fneg {first}")
        case "neg":
            return code.emit(f"sub {result} zeroinitializer, {first.name}")
        case "where":
            return code.emit(f"select {first}, {args[1]}, {args[2]}")
        case "reinterpret":
            return code.emit(f"bitcast {first} to {result}")
        case "cast":
            return _cast(code, first, node.dtype)
        case "checked":
            _report_unless(code, args[1], node.value)
            return code.emit(f"select {args[1]}, {first}, {result} zeroinitializer")
    raise ValueError(f"The native back end has no operation named {node.op}.")


def _kind(dtype: torch.dtype) -> int:
    """The column of `_INSTRUCTIONS` for this dtype."""
    return (
        0 if dtype.is_floating_point else 3 if dtype == torch.bool else 1 if dtype.is_signed else 2
    )


def _cast(code: Writer, value: Value, dtype: torch.dtype) -> str:
    source, result = value.dtype, type_of(dtype, value.lanes)
    grows = source == torch.bool or source.itemsize < dtype.itemsize
    if source.is_floating_point and dtype.is_floating_point:
        how = "fpext" if grows else "fptrunc"
    elif source.is_floating_point:
        if dtype.itemsize < 4:  # torch wraps what does not fit
            wide = Value(_cast(code, value, torch.int64), torch.int64, value.lanes)
            return _cast(code, wide, dtype)
        # NaN has no integer. Frozen, it becomes some number, which a later check can catch.
        return code.emit(f"freeze {result} {code.emit(f'fptosi {value} to {result}')}")
    elif dtype.is_floating_point:
        how = "sitofp" if source.is_signed else "uitofp"
    elif grows:
        how = "sext" if source.is_signed else "zext"
    else:
        how = "bitcast" if value.type == result else "trunc"
    return code.emit(f"{how} {value} to {result}")


def _report_unless(code: Writer, valid: Value, error: tuple[type[Exception], str]) -> None:
    """Leave the error's number in `@error`, where the caller looks after this kernel."""
    if error not in code.shared.errors:
        code.shared.errors.append(error)
    code.may_fail = True
    all_valid = valid.name if valid.lanes == 1 else code.intrinsic("vector.reduce.and", "i1", valid)
    with code.when(code.emit(f"xor i1 {all_valid}, true")):
        code.do(f"store i32 {code.shared.errors.index(error) + 1}, ptr @error")
