"""Writes down each torch operation of a step: as data, and as a line of Python."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rltrain.compile.torch_private import (
    DispatchMode,
    argument_named,
    reserve_storage_id,
    storage_id,
    written_arguments,
)
from rltrain.compile.trace import Call, Event, HostCall, LoopEnd, LoopStart, TensorRef, replaced


class Untraceable(Exception):
    """The step does something that a replay would get wrong."""


@dataclass
class Draft:
    """A stretch of a step, up to a loop's start or end, or up to a call on the host."""

    lines: list[str] = field(default_factory=list)
    inputs: dict[int, tuple[str, Tensor]] = field(default_factory=dict)  # flat, by storage
    rows: dict[int, list[Tensor]] = field(default_factory=dict)  # a loop's inputs at each turn
    then: Callable[[], object] | None = None

    def emit(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def view_of_input(self, tensor: Tensor) -> str:
        storage = storage_id(tensor)
        if storage not in self.inputs:
            self.inputs[storage] = f"x{len(self.inputs)}", _whole_storage(tensor)
        name, whole = self.inputs[storage]
        if whole.dtype != tensor.dtype:
            raise Untraceable("it reads one storage as two dtypes")
        start, shape = tensor.storage_offset(), list(tensor.shape)
        stretch = f"{name}[{start}:{start + tensor.numel()}]"
        if tensor.is_contiguous():
            return f"{stretch}.view({shape})"
        order = sorted(range(len(shape)), key=tensor.stride, reverse=True)
        if tensor.permute(order).is_contiguous():
            back = [order.index(axis) for axis in range(len(shape))]
            return f"{stretch}.view({[shape[axis] for axis in order]}).permute({back})"
        return f"{name}.as_strided({shape}, {list(tensor.stride())}, {start})"

    def source(self) -> str:
        arguments = [f"    {name},  # {t.dtype}[{len(t)}]" for name, t in self.inputs.values()]
        body = [f"    {line}" for line in self.lines or ["pass"]]
        return "\n".join(["import torch", "def replay(", *arguments, "):", *body, ""])


class Recorder(DispatchMode):
    """A tensor that one draft makes and a later one uses becomes an input of both."""

    def __init__(self) -> None:
        super().__init__()
        self.drafts = [Draft()]
        self.trace: list[Event] = []
        self.live: dict[int, Tensor] = {}  # the storages that outlive the step
        self.originals: dict[int, Tensor] = {}  # of those that it has changed
        self._names: dict[TensorRef, str] = {}
        self._made: dict[int, tuple[Draft, str, TensorRef]] = {}  # by storage
        self._reserved_ids: list[object] = []
        self._paused = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._paused:
            return op(*args, **kwargs)
        _check_replayable(op, args, kwargs)
        arguments = [self._spell(value) for value in args]
        if torch.Tag.inplace_view in op.tags:  # other tensors of that shape may share the name
            arguments[0] = f"torch.ops.aten.alias.default({arguments[0]})"
        arguments += [f"{name}={self._spell(value)}" for name, value in kwargs.items()]
        written = list(written_arguments(op, args, kwargs))
        for tensor in written:
            self._keep_original(storage_id(tensor))
        before = _refs(args), _refs(kwargs), _refs(written)  # the call may reshape its arguments
        result = op(*args, **kwargs)
        self.trace.append(Call(op, *before, _refs(result), torch.is_grad_enabled()))
        self._name(result, self.drafts[-1].emit(f"torch.ops.{op}({', '.join(arguments)})"))
        return result

    def loop(self, body: Callable[..., None], sequences: Sequence[Tensor], reverse: bool) -> None:
        """Records one turn, on stand-ins for the rows."""
        self._cut()
        with self._pausing():
            stand_ins = [sequence[0].clone() for sequence in sequences]
            for sequence, stand_in in zip(sequences, stand_ins, strict=True):
                self._fetch(sequence)
                self._keep_original(storage_id(sequence))
                rows = list(sequence.detach().view(len(sequence), -1))
                self.drafts[-1].rows[storage_id(stand_in)] = rows[::-1] if reverse else rows
        self._reserved_ids += map(reserve_storage_id, stand_ins)
        by_stand_in = dict(zip(map(storage_id, stand_ins), _refs(sequences), strict=True))
        self.trace.append(LoopStart(len(sequences[0]), reverse, by_stand_in))
        body(*stand_ins)
        self.trace.append(LoopEnd())
        self._cut()

    def call_on_host(self, function: Callable[[Tensor], object], tensor: Tensor) -> None:
        ending = self.drafts[-1]
        self._cut()
        with self._pausing():
            self._fetch(tensor)
            self._keep_original(storage_id(tensor))
            plain = tensor.detach()
        ending.then = lambda: function(plain)
        self.trace.append(HostCall(function, TensorRef.of(tensor)))

    def _cut(self) -> None:
        self.drafts.append(Draft())
        self._names = {}

    @contextmanager
    def _pausing(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def _fetch(self, tensor: Tensor) -> None:
        """See to it that the storage holds its values when the current draft starts."""
        storage, current = storage_id(tensor), self.drafts[-1]
        maker, name, made = self._made.get(storage, (current, "", TensorRef.of(tensor)))
        if maker is not current:
            if storage not in maker.inputs:
                maker.emit(f"{maker.view_of_input(made.on_storage_of(tensor))}.copy_({name})")
        elif storage not in current.rows:
            self.live.setdefault(storage, _whole_storage(tensor))

    def _keep_original(self, storage: int) -> None:
        if storage in self.live and storage not in self.originals:
            self.originals[storage] = self.live[storage].clone()

    def _name(self, value: Any, name: str) -> None:
        if isinstance(value, Tensor):
            view = TensorRef.of(value)
            self._names[view] = name
            self._reserved_ids.append(reserve_storage_id(value))
            if view.storage not in self.drafts[-1].inputs:
                self._made.setdefault(view.storage, (self.drafts[-1], name, view))
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self._name(item, f"{name}[{index}]")

    def _spell(self, value: Any) -> str:
        if isinstance(value, Tensor):
            if (view := TensorRef.of(value)) not in self._names:
                self._fetch(value)
                draft = self.drafts[-1]
                self._name(value, draft.emit(draft.view_of_input(value)))
            return self._names[view]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, torch.device):
            return f"torch.device('{value}')"
        return repr(value)


def _refs(value: Any) -> Any:
    return replaced(value, Tensor, TensorRef.of)


def _whole_storage(tensor: Tensor) -> Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def _check_replayable(op: Any, args: Any, kwargs: dict[str, Any]) -> None:
    aten = torch.ops.aten
    if op is aten.lift_fresh.default:
        raise Untraceable("it builds a tensor from Python data, as torch.tensor does")
    # Attention is tagged as random, which is only true of its dropout.
    seeded = torch.Tag.nondeterministic_seeded in op.tags
    if seeded and argument_named("dropout_p", op, args, kwargs) != 0:
        raise Untraceable(f"it draws random numbers ({op})")
    if torch.Tag.data_dependent_output in op.tags:
        raise Untraceable(f"it reads a tensor back to Python ({op})")
    if op is aten.index.Tensor:  # tagged as dynamic, which is only true of masks
        dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        dynamic = torch.Tag.dynamic_output_shape in op.tags
    if dynamic:
        raise Untraceable(f"it makes a tensor whose shape depends on data ({op})")
