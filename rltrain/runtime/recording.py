"""Records a step as straight-line torch operations.

A *step* is a function without arguments or result that works in place on tensors which outlive
it. It reads no value back to Python, draws no random number and keeps its shapes. Such a function
can be replayed from a record of one call, which is what native code and CUDA graphs both are.

Every storage that the step touches becomes an input of the record, so parameters and buffers stay
live without being declared. Python numbers become part of its source.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rltrain.runtime.torch_private import DispatchMode, storage_id, written_arguments

Step = Callable[[], None]


class Untraceable(Exception):
    """The step does something that a replay would get wrong."""


@dataclass(frozen=True)
class Recording:
    source: str  # defines `replay(*inputs)`
    inputs: list[Tensor]  # flat views of the live storages
    written: list[Tensor]  # the inputs that a call changes


def record(step: Step) -> Recording:
    """Record `step`, leaving every tensor as it was."""
    first, second = _record_once(step), _record_once(step)
    if list(map(storage_id, first.inputs)) != list(map(storage_id, second.inputs)):
        raise Untraceable("it replaces a tensor between calls instead of changing it in place")
    if first.source != second.source:
        raise Untraceable("it depends on a Python value that changes between calls")
    return first


def define_replay(source: str) -> Callable[..., None]:
    """The function that a recording made in this run describes."""
    namespace: dict[str, Any] = {}
    exec(compile(source, "<recorded step>", "exec"), namespace)
    return namespace["replay"]


def _record_once(step: Step) -> Recording:
    recorder = _Recorder()
    try:
        with _RefuseHostReads(), recorder:
            step()
    finally:
        for tensor, original in recorder.originals.values():
            tensor.copy_(original)
    inputs = [tensor for _, tensor in recorder.inputs.values()]
    if len({tensor.device.type for tensor in inputs}) > 1:
        raise Untraceable("it mixes tensors from different devices")
    lines = [
        "import torch",
        "def replay(",
        *(f"    {name},  # {t.dtype}[{len(t)}]" for name, t in recorder.inputs.values()),
        "):",
        *(f"    {line}" for line in recorder.lines),
    ]
    written = [tensor for tensor, _ in recorder.originals.values()]
    return Recording("\n".join(lines) + "\n", inputs, written)


class _RefuseHostReads(TorchFunctionMode):
    """Catches the reads that never reach the dispatcher."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise Untraceable(f"it reads a tensor back to Python ({func.__name__})")
        return func(*args, **(kwargs or {}))


class _Recorder(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.inputs: dict[int, tuple[str, Tensor]] = {}  # by storage
        self.originals: dict[int, tuple[Tensor, Tensor]] = {}  # by storage
        # Holding each tensor keeps its id from being reused.
        self._names: dict[int, tuple[str, Tensor]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        _check_replayable(op, args)
        arguments = [self._spell(value) for value in args]
        arguments += [f"{name}={self._spell(value)}" for name, value in kwargs.items()]
        for tensor in written_arguments(op, args, kwargs):
            self._keep_original(storage_id(tensor))
        result = op(*args, **kwargs)
        self._name(result, self._emit(f"torch.ops.{op}({', '.join(arguments)})"))
        return result

    def _keep_original(self, storage: int) -> None:
        if storage in self.inputs and storage not in self.originals:
            _, tensor = self.inputs[storage]
            self.originals[storage] = tensor, tensor.clone()

    def _emit(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def _name(self, value: Any, name: str) -> None:
        if isinstance(value, Tensor):
            self._names[id(value)] = name, value
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self._name(item, f"{name}[{index}]")

    def _spell(self, value: Any) -> str:
        if isinstance(value, Tensor):
            if id(value) not in self._names:
                self._name(value, self._emit(self._view_of_input(value)))
            return self._names[id(value)][0]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, torch.device):
            return f"torch.device('{value}')"
        return repr(value)

    def _view_of_input(self, tensor: Tensor) -> str:
        storage = storage_id(tensor)
        if storage not in self.inputs:
            whole = tensor.new_empty(0).set_(tensor.untyped_storage())
            self.inputs[storage] = f"x{len(self.inputs)}", whole
        name, whole = self.inputs[storage]
        if whole.dtype != tensor.dtype:
            raise Untraceable("it reads one storage as two dtypes")
        start, shape = tensor.storage_offset(), list(tensor.shape)
        if tensor.is_contiguous():
            return f"{name}[{start}:{start + tensor.numel()}].view({shape})"
        return f"{name}.as_strided({shape}, {list(tensor.stride())}, {start})"


def _check_replayable(op: Any, args: Any) -> None:
    aten = torch.ops.aten
    if op is aten.lift_fresh.default:
        raise Untraceable("it builds a tensor from Python data, as torch.tensor does")
    if torch.Tag.nondeterministic_seeded in op.tags:
        raise Untraceable(f"it draws random numbers ({op})")
    if torch.Tag.data_dependent_output in op.tags:
        raise Untraceable(f"it reads a tensor back to Python ({op})")
    if op is aten.index.Tensor:  # tagged as dynamic, which is only true of masks
        dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        dynamic = torch.Tag.dynamic_output_shape in op.tags
    if dynamic:
        raise Untraceable(f"it makes a tensor whose shape depends on data ({op})")
