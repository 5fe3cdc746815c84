"""Turns a trace into Python functions of torch operations, which CUDA graphs are captured from.

A *segment* is a run of operations between loops and host calls. A tensor that leaves its segment
gets memory of its own, so that it is an input of each segment that uses it.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.recording import Recording, on_host
from rltrain.compile.torch_private import storage_id
from rltrain.compile.trace import Call, Event, HostCall, Loop, TensorRef, found, inputs_of

Places = Mapping[int, tuple[int, int]]  # for a loop's stand-in: a storage, and a byte in it


@dataclass(frozen=True, eq=False)
class Segment:
    source: str  # defines `replay(*inputs)`
    inputs: list[tuple[int, torch.dtype]]  # the storages that it takes as flat tensors
    is_in_a_loop: bool

    def define(self) -> Callable[..., None]:
        """The function that the source describes."""
        namespace: dict[str, Any] = {}
        exec(compile(self.source, "<recording>", "exec"), namespace)
        return namespace["replay"]


class PythonReplay:
    """`schedule` has the calls of one replay: a segment with its inputs, or a call on the host."""

    def __init__(self, recording: Recording) -> None:
        self._memory = {storage_id(x): x for x in recording.live + recording.constants}
        self._segments: dict[Call, Segment] = {}  # by their first call
        for storage, size in _needing_memory(recording.trace).items():
            if storage not in self._memory:
                self._memory[storage] = recording.live[0].new_empty(size, dtype=torch.uint8)
        self.schedule = list(self._calls(recording.trace, {}))
        self.segments = list(self._segments.values())

    def _calls(
        self, block: Sequence[Event], places: Places
    ) -> Iterator[tuple[Segment, list[Tensor]] | Callable[[], object]]:
        for part in _parts(block):
            if isinstance(part, HostCall):
                ref = part.tensor
                tensor = self._flat(ref.storage, ref.dtype, places)[ref.start :]
                yield partial(on_host, part.function, tensor.as_strided(ref.shape, ref.strides))
            elif isinstance(part, Loop):
                for turn in part.turns:
                    rows = {own: _row(ref, turn, places) for own, ref in part.sequences.items()}
                    yield from self._calls(part.body, {**places, **rows})
            else:
                if part[0] not in self._segments:
                    writer = _Writer({*self._memory, *places})
                    self._segments[part[0]] = writer.segment(part, is_in_a_loop=bool(places))
                segment = self._segments[part[0]]
                yield segment, [self._flat(*each, places) for each in segment.inputs]

    def _flat(self, storage: int, dtype: torch.dtype, places: Places) -> Tensor:
        storage, byte = places.get(storage, (storage, 0))
        memory = self._memory[storage]
        whole = memory.new_empty(0, dtype=dtype).set_(memory.untyped_storage())
        return whole[byte // dtype.itemsize :]


def _row(sequence: TensorRef, turn: int, places: Places) -> tuple[int, int]:
    storage, byte = places.get(sequence.storage, (sequence.storage, 0))
    return storage, byte + (sequence.start + turn * sequence.strides[0]) * sequence.dtype.itemsize


def _parts(block: Sequence[Event]) -> Iterator[list[Call] | HostCall | Loop]:
    for is_call, group in itertools.groupby(block, lambda event: isinstance(event, Call)):
        events: Any = list(group)
        yield from [events] if is_call else events


def _needing_memory(trace: Sequence[Event]) -> dict[int, int]:
    """The bytes of each storage that is used otherwise than as a result of the same segment."""
    sizes: dict[int, int] = {}
    outside, stand_ins = set[int](), set[int]()
    waiting = list(_parts(trace))
    while waiting:
        part, named = waiting.pop(), set[TensorRef]()
        if isinstance(part, Loop):
            waiting += _parts(part.body)
            stand_ins.update(part.sequences)
        for event in part if isinstance(part, list) else [part]:
            inputs = inputs_of(event)
            outputs = found(event.result, TensorRef) if isinstance(event, Call) else []
            outside.update(ref.storage for ref in inputs if ref not in named)
            named.update(outputs)
            for ref in inputs + outputs:
                sizes[ref.storage] = max(sizes.get(ref.storage, 0), ref.stop * ref.dtype.itemsize)
    return {storage: sizes[storage] for storage in sizes if storage in outside - stand_ins}


class _Writer:
    """Writes one segment. The storages in `outside` are inputs, and the rest are variables."""

    def __init__(self, outside: set[int]) -> None:
        self._outside, self._lines = outside, list[str]()
        self._inputs: dict[tuple[int, torch.dtype], str] = {}
        self._names: dict[TensorRef, str] = {}

    def segment(self, calls: Sequence[Call], is_in_a_loop: bool) -> Segment:
        for call in calls:
            arguments = list(map(self._spell, call.args))
            if torch.Tag.inplace_view in call.op.tags:  # other tensors of that shape share the name
                arguments[0] = f"torch.ops.aten.alias.default({arguments[0]})"
            arguments += [f"{name}={self._spell(value)}" for name, value in call.kwargs.items()]
            name = self._emit(f"torch.ops.{call.op}({', '.join(arguments)})")
            self._name(call.result, name, given={ref.storage for ref in inputs_of(call)})
        head = ["import torch", f"def replay({', '.join(self._inputs.values())}):"]
        source = "\n".join([*head, *(f"    {line}" for line in self._lines), ""])
        return Segment(source, list(self._inputs), is_in_a_loop)

    def _emit(self, expression: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _name(self, value: Any, name: str, given: set[int]) -> None:
        if isinstance(value, TensorRef):
            if value.storage in self._outside and value.storage not in given:
                name = self._emit(f"{self._view_of_input(value)}.copy_({name})")
            self._names[value] = name
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self._name(item, f"{name}[{index}]", given)

    def _spell(self, value: Any) -> str:
        if isinstance(value, TensorRef):
            if value not in self._names:
                self._names[value] = self._emit(self._view_of_input(value))
            return self._names[value]
        if isinstance(value, list):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, complex):
            return f"complex({self._spell(value.real)}, {self._spell(value.imag)})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, torch.device):
            return f"torch.device('{value}')"
        return repr(value)

    def _view_of_input(self, ref: TensorRef) -> str:
        """With `view` and `permute` where they can say it, which torch.compile handles best."""
        name = self._inputs.setdefault((ref.storage, ref.dtype), f"x{len(self._inputs)}")
        shape, strides = list(ref.shape), list(ref.strides)
        order = sorted(range(len(shape)), key=lambda axis: strides[axis], reverse=True)
        sizes = [shape[axis] for axis in order]
        text = f"{name}[{ref.start}:{ref.stop}]"
        dense = [math.prod(sizes[place + 1 :]) for place in range(len(sizes))]
        if all(shape[a] == 1 or strides[a] == step for a, step in zip(order, dense, strict=True)):
            back = [order.index(axis) for axis in range(len(shape))]
            text += f".view({sizes})" + (f".permute({back})" if back != sorted(back) else "")
        else:
            text += f".as_strided({shape}, {strides})"
        text += ".conj()" if ref.conj else ""
        return f"torch.ops.aten._neg_view.default({text})" if ref.neg else text
