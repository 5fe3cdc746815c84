"""Runs a program: its stretches of kernels as native code, and the torch calls between them."""

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter

import torch

from rltrain.compile.native.contention import ThreadChooser
from rltrain.compile.native.emit.module import Module
from rltrain.compile.native.emit.threads import set_team_size
from rltrain.compile.native.instructions import Program, Repeat, TorchCall, work_in
from rltrain.compile.native.machine import Machine
from rltrain.compile.native.passes.arena import Arena
from rltrain.compile.native.portable import error_numbered, set_bases
from rltrain.compile.native.views import View
from rltrain.compile.trace import found, replaced

_Call = tuple[str | TorchCall, tuple[int, ...]]  # a stretch's name or torch's call, and the turns


class Executable:
    """A program as LLVM's source, and the order of the calls that run it."""

    def __init__(self, program: Program, machine: Machine) -> None:
        self.program, self.machine, self.arena = program, machine, Arena(program)
        self.module = Module(self.arena, machine)
        self.calls = list(self._calls(program, depth=0))

    def _calls(self, block: Program, depth: int) -> Iterator[_Call]:
        """With the turns of the loops inside the block. Python runs a loop that calls torch."""
        for calls_torch, group in itertools.groupby(block, _calls_torch):
            if not calls_torch:
                yield self.module.add_stretch(list(group), depth), ()
                continue
            for item in group:
                if isinstance(item, Repeat):
                    body = list(self._calls(item.body, depth + 1))
                    yield from ((call, (t, *inner)) for t in item.turns for call, inner in body)
                elif isinstance(item, TorchCall):
                    yield item, ()


class NativeFunction:
    """A recorded function as machine code. Calling it does what the function did."""

    def __init__(self, plan: Executable) -> None:
        self.arena = plan.arena
        self._engine = plan.machine.load(plan.module.source())
        set_bases(self._engine, [block.data_ptr() for block in self.arena.blocks])
        self._errors = plan.module.shared.errors
        self.threads = ThreadChooser(plan.machine.threads) if plan.module.is_threaded else None
        self._calls = [
            self._stretch(call, turns) if isinstance(call, str) else _bound(call, self.arena, turns)
            for call, turns in plan.calls
        ]
        self.address: int | None = None  # of its code, if other native code can call that alone
        if len(plan.calls) == 1 and isinstance(name := plan.calls[0][0], str) and not self.threads:
            self.address = None if plan.calls[0][1] else self._engine.get_function_address(name)

    def error_numbered(self, number: int) -> Exception:
        return error_numbered(number, self._errors)

    def __call__(self) -> None:
        started = perf_counter() if self.threads else 0.0
        for call in self._calls:
            if number := call():
                raise self.error_numbered(number)
        if self.threads:
            self.threads.count_call(perf_counter() - started)

    def _stretch(self, name: str, turns: Sequence[int]) -> Callable[[], int | None]:
        kind = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * len(turns))
        run = partial(kind(self._engine.get_function_address(name)), *turns)
        if not (chooser := self.threads):
            return run

        def on_chosen_threads() -> int:
            if chooser.threads >= (allowed := torch.get_num_threads()):
                return run()
            set_team_size(chooser.threads)
            try:
                return run()
            finally:
                set_team_size(allowed)  # torch's own results may depend on it

        return on_chosen_threads


def _calls_torch(item: object) -> bool:
    works = work_in(item.body) if isinstance(item, Repeat) else [item]
    return any(isinstance(work, TorchCall) for work in works)


def _bound(call: TorchCall, arena: Arena, turns: Sequence[int]) -> Callable[[], int | None]:
    args, kwargs, targets = replaced(
        [call.args, call.kwargs, call.results], View, partial(arena.tensor, turns=turns)
    )

    def run() -> None:
        with torch.set_grad_enabled(call.grad_enabled):
            results = call.function(*args, **kwargs)
        if targets:
            for target, result in zip(targets, found(results, torch.Tensor), strict=True):
                if target is not None:
                    target.copy_(result)

    return run
