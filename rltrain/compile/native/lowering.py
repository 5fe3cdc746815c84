"""Turns a recorded function into a program of instructions, one torch operation at a time."""

import functools
import inspect
from typing import Any

import torch

from rltrain.compile.native.expressions import DTYPES, NotLowered
from rltrain.compile.native.instructions import Program, TorchCall
from rltrain.compile.native.operations import OPERATIONS
from rltrain.compile.native.operations.output import Output
from rltrain.compile.native.views import Buffer, View
from rltrain.compile.recording import Recording, on_host
from rltrain.compile.torch_private import storage_id
from rltrain.compile.trace import Call, HostCall, LoopStart, TensorRef, found, replaced


def lower(recording: Recording) -> Program:
    """The instructions that do what the recorded function did."""
    lowering = _Lowering(recording)
    for event in recording.trace:
        if isinstance(event, Call):
            lowering.add_call(event)
        elif isinstance(event, HostCall):
            view = lowering.view_of(event.tensor)
            call = TorchCall("the host", on_host, [event.function, view], {}, [], [view])
            lowering.output.program.append(call)
        else:
            if isinstance(event, LoopStart):
                lowering.sequences |= event.sequences
            lowering.output.program.append(event)
    return lowering.output.program


class _Lowering:
    def __init__(self, recording: Recording) -> None:
        self.output = Output()
        self.sequences: dict[int, TensorRef] = {}  # by the storage that stands in for their rows
        self._buffers = {
            storage_id(tensor): Buffer(f"x{number}", tensor)
            for number, tensor in enumerate(recording.live)
        }

    def view_of(self, ref: TensorRef) -> View:
        if sequence := self.sequences.get(ref.storage):
            whole = self.view_of(sequence)
            start, per_turn = whole.start + ref.start, whole.size // whole.shape[0]
            return View(whole.buffer, ref.dtype, start, ref.shape, ref.strides, per_turn)
        if ref.storage not in self._buffers:
            self._buffers[ref.storage] = self.output.new_buffer()
        return View(self._buffers[ref.storage], ref.dtype, ref.start, ref.shape, ref.strides)

    def add_call(self, call: Call) -> None:
        args, kwargs, written, result = replaced(
            [call.args, call.kwargs, call.written, call.result], TensorRef, self.view_of
        )
        inputs, outputs = found([args, kwargs], View), found(result, View)
        known = {view.buffer for view in inputs}
        new = [None if view.buffer in known else view for view in outputs]
        if torch.Tag.inplace_view in call.op.tags or (outputs and not written and not any(new)):
            return  # it only makes a view, which costs nothing here
        before = len(self.output.program)
        try:
            self._apply_row(call.op, args, kwargs, result, inputs + outputs)
        except NotLowered:
            del self.output.program[before:]
            changed = written + [view for view in outputs if view.buffer in known]
            self.output.program.append(
                TorchCall(str(call.op), call.op, args, kwargs, new, changed, call.grad_enabled)
            )

    def _apply_row(
        self, op: Any, args: list[Any], kwargs: dict[str, Any], result: Any, views: list[View]
    ) -> None:
        namespace, name, overload = str(op).split(".")
        name = name.removesuffix("_")  # an operation in place has its first argument as its result
        row = OPERATIONS.get(f"{name}.{overload}") or OPERATIONS.get(name)
        fits = all(view.dtype in DTYPES and view.size for view in views)
        if namespace != "aten" or row is None or not fits or "out" in kwargs:
            raise NotLowered
        try:
            _signature(row).bind(self.output, result, *args, **kwargs)
        except TypeError:
            raise NotLowered from None  # an option that the row does not know
        row(self.output, result, *args, **kwargs)


_signature = functools.cache(inspect.signature)
