"""Writes one function of LLVM's assembly language: its names, loops and index arithmetic."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from rltrain.compile.native.views import View

Index = int | str  # a number that is known now, or the name of a 64-bit register


class Value(NamedTuple):
    """A register or a constant: one number, or a vector of `lanes` of them."""

    name: str
    dtype: torch.dtype
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_of(dtype: torch.dtype, lanes: int = 1) -> str:
    """LLVM's name for the type."""
    special = {torch.float32: "float", torch.float64: "double", torch.bool: "i1"}
    element = special.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclass
class Loop:
    """A loop's body reads `carried`, and sets it for the next round. It ends as the result."""

    index: Index
    carried: list[Value]


@dataclass
class Shared:
    """What the functions of one module have in common."""

    declarations: dict[str, None] = field(default_factory=dict)
    errors: list[tuple[type[Exception], str]] = field(default_factory=list)  # numbered from 1


class Writer:
    """The body of a function. A kernel takes a pointer to each of `views`, and a task's number."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.views: list[View] = []
        self.may_fail = False
        self.lines = ["start:"]
        self._block = "start"
        self._numbers = itertools.count()

    def emit(self, expression: str) -> str:
        """Add an instruction that has a result, and return the result's name."""
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        """Add an instruction that has no result."""
        self.lines.append(statement)

    def intrinsic(self, name: str, result: str, *args: Value) -> str:
        """Call one of LLVM's own functions, such as sqrt, in its version for the first argument."""
        first = args[0]
        kind = "f" if first.dtype.is_floating_point else "i"
        bits = 1 if first.dtype == torch.bool else 8 * first.dtype.itemsize
        head = f"{result} @llvm.{name}.{f'v{first.lanes}' if first.lanes > 1 else ''}{kind}{bits}"
        self.shared.declarations[f"declare {head}({', '.join(arg.type for arg in args)})"] = None
        return self.emit(f"call {head}({', '.join(map(str, args))})")

    def pointer(self, view: View) -> str:
        """The argument that points at the view's first element."""
        first = view._replace(shape=(), strides=())
        if first not in self.views:
            self.views.append(first)
        return f"%p{self.views.index(first)}"

    def moved(self, pointer: str, dtype: torch.dtype, elements: Index) -> str:
        """The pointer, so many elements further on."""
        if elements == 0:
            return pointer
        return self.emit(f"getelementptr i{8 * dtype.itemsize}, ptr {pointer}, i64 {elements}")

    def add(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else b if a == 0 else self.emit(f"add i64 {a}, {b}")

    def times(self, a: Index, factor: int) -> Index:
        if isinstance(a, int):
            return a * factor
        return 0 if factor == 0 else a if factor == 1 else self.emit(f"mul i64 {a}, {factor}")

    def at_most(self, a: Index, limit: int) -> Index:
        if isinstance(a, int):
            return min(a, limit)
        return self.intrinsic("smin", "i64", Value(a, torch.int64), Value(str(limit), torch.int64))

    def unflatten(self, index: Index, sizes: Sequence[int]) -> list[Index]:
        """The index along each axis of the element that comes `index`th, row by row."""
        parts: list[Index] = []
        for size in reversed(sizes[1:]):
            if isinstance(index, int) or size == 1:
                index, part = divmod(index, size) if isinstance(index, int) else (index, 0)
                parts.append(part)
            else:
                parts.append(self.emit(f"urem i64 {index}, {size}"))
                index = self.emit(f"udiv i64 {index}, {size}")
        return [index, *reversed(parts)] if sizes else []

    def offset(self, indices: Sequence[Index], strides: Sequence[int]) -> Index:
        """`sum(indices * strides)`."""
        total: Index = 0
        for index, stride in zip(indices, strides, strict=True):
            total = self.add(total, self.times(index, stride))
        return total

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: int = 1, carried: Sequence[Value] = ()
    ) -> Iterator[Loop]:
        """Repeat what is written inside, over `range(start, stop, step)`, which is not empty."""
        if isinstance(start, int) and isinstance(stop, int) and start + step >= stop:
            yield Loop(start, list(carried))
            return
        before, head = self._block, self.begin_block()
        initial = [Value(str(start), torch.int64), *carried]
        first_line = len(self.lines)
        current = [value._replace(name=self.emit(f"phi {value.type}")) for value in initial]
        loop = Loop(current[0].name, current[1:])
        yield loop
        following = self.emit(f"add nsw i64 {loop.index}, {step}")
        updated = [following, *(value.name for value in loop.carried)]
        for line, (first, later) in enumerate(zip(initial, updated, strict=True), first_line):
            self.lines[line] += f" [{first.name}, %{before}], [{later}, %{self._block}]"
        more = self.emit(f"icmp slt i64 {following}, {stop}")
        self.begin_block(f"br i1 {more}, label %{head}, label %{{}}")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """Run what is written inside only if the condition holds."""
        after = f"b{next(self._numbers)}"
        self.begin_block(f"br i1 {condition}, label %{{}}, label %{after}")
        yield
        self.begin_block(name=after)

    def begin_block(self, ending: str = "br label %{}", name: str | None = None) -> str:
        """End the current block with `ending`, in which `{}` stands for the new block's name."""
        self._block = name or f"b{next(self._numbers)}"
        self.lines += [ending.format(self._block), f"{self._block}:"]
        return self._block

    def function(self, head: str, ending: str = "ret void") -> str:
        """The finished function."""
        return "\n".join([f"define {head} nounwind {{", *self.lines, ending, "}"])
