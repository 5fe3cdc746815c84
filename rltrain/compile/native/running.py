"""Runs a program: its stretches of kernels as native code, and the torch calls between them."""

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch

from rltrain.compile.native.emit.module import Module
from rltrain.compile.native.instructions import Kernel, Program, TorchCall, Work
from rltrain.compile.native.machine import Machine
from rltrain.compile.native.passes.arena import Arena
from rltrain.compile.native.views import View
from rltrain.compile.trace import LoopStart, found, replaced

_Stretch = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64)


class Plan:
    """A program as LLVM's source, and the order of the calls that run it."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.program, self.machine, self.arena = program, machine, Arena(program)
        self.module = Module(self.arena, machine)
        self.calls: list[tuple[str | TorchCall, int]] = []  # each with its turn
        for work, turns in _blocks(program):
            kernels = [item for item in work if isinstance(item, Kernel)]
            if len(kernels) == len(work):
                self.calls.append((self.module.add_stretch(kernels, turns), 0))
            else:
                parts = list(self._parts(work))
                self.calls += [(part, turn) for turn in turns for part in parts]

    def _parts(self, work: Sequence[Work]) -> Iterator[str | TorchCall]:
        for is_native, group in itertools.groupby(work, lambda item: isinstance(item, Kernel)):
            if is_native:
                yield self.module.add_stretch([item for item in group if isinstance(item, Kernel)])
            else:
                yield from (item for item in group if isinstance(item, TorchCall))


class NativeFunction:
    """A recorded function as machine code. Calling it does what the function did."""

    def __init__(self, plan: Plan) -> None:
        self.arena = plan.arena
        self._program = plan.program  # it keeps alive the tensors whose addresses the code holds
        self._engine = plan.machine.load(plan.module.source())
        self._errors = plan.module.shared.errors
        self._calls: list[Callable[[], int | None]] = [
            partial(_Stretch(self._engine.get_function_address(call)), turn)
            if isinstance(call, str)
            else _bound(call, plan.arena, turn)
            for call, turn in plan.calls
        ]

    def __call__(self) -> None:
        for call in self._calls:
            if number := call():
                error, message = self._errors[number - 1]
                raise error(f"In compiled code, {message}. device.compile=false shows where.")


def _blocks(program: Program) -> Iterator[tuple[list[Work], range]]:
    """Each loop's body and each stretch between loops, with the turns that it runs for."""
    turns = range(1)
    for is_work, group in itertools.groupby(program, lambda item: isinstance(item, Work)):
        if is_work:
            yield [item for item in group if isinstance(item, Work)], turns
        elif isinstance(last := list(group)[-1], LoopStart):
            turns = range(last.turns)[:: -1 if last.reverse else 1]
        else:
            turns = range(1)


def _bound(call: TorchCall, arena: Arena, turn: int) -> Callable[[], None]:
    args, kwargs, targets = replaced(
        [call.args, call.kwargs, call.results], View, partial(arena.tensor, turn=turn)
    )

    def run() -> None:
        with torch.set_grad_enabled(call.grad_enabled):
            results = call.function(*args, **kwargs)
        if targets:
            for target, result in zip(targets, found(results, torch.Tensor), strict=True):
                if target is not None:
                    target.copy_(result)

    return run
