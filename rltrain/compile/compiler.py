"""Runs steps eagerly, as native code or as CUDA graphs, behind one callable."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

import torch

from rltrain.compile.cuda_graph import capture, graphed_step
from rltrain.compile.recorder import Untraceable
from rltrain.compile.recording import Recording, Step, record

T = TypeVar("T")
Waiting = Callable[[], AbstractContextManager[object]]  # shows the user that a slow build is on


class CannotCompile(Exception):
    """Some step has to run eagerly. The message says why."""


class Program:
    """Calls a step (see `recording.py`): eagerly, until its compiler replaces the code."""

    def __init__(self, step: Step, name: str = "", checked_by: Step | None = None) -> None:
        self.step = step
        self.name, self.checked_by = name, checked_by
        self.code: Callable[[], object] = step

    def __call__(self) -> None:
        self.code()


class Compiler:
    """Gathers a run's steps, and compiles each with the back end of its device."""

    def __init__(self) -> None:
        self.programs: list[Program] = []
        self.checks: dict[str, str] = {}  # how each native step compared with eager torch
        self.fused = False
        self.not_fused: str | None = None  # why CUDA graphs hold plain kernels, if it failed
        self._graphs_on: set[torch.device] = set()

    def add(self, step: Step, checked_by: Step | None = None) -> Program:
        """A callable that runs `step`, compiled once `compile` has been called.

        `checked_by` is a shorter form of it, which is compared with eager torch in its place.
        """
        name = getattr(getattr(step, "func", step), "__qualname__", type(step).__name__)
        twins = sum(program.name.partition(" ")[0] == name for program in self.programs)
        name = f"{name} ({twins + 1})" if twins else name
        self.programs.append(Program(step, name, checked_by))
        return self.programs[-1]

    def add_chore(self, chore: Callable[[T], None], device: torch.device) -> Callable[[T], None]:
        """For small work around the steps, where only a GPU's many launches are worth saving.

        It becomes a CUDA graph in its first call, and serves while it gets the same argument.
        """
        graph: tuple[T, Callable[[], object]] | None = None

        def run(argument: T) -> None:
            nonlocal graph
            if graph and graph[0] is argument:
                graph[1]()
            elif graph is None and device in self._graphs_on:
                with torch.cuda.device(device):
                    graph = argument, capture(partial(chore, argument), warm_ups=1)
            else:
                chore(argument)

        return run if device.type == "cuda" else chore

    def compile(
        self,
        fuse: bool = False,
        while_building: Waiting = nullcontext,
        checks: Mapping[str, str] | None = None,
    ) -> None:
        """Compile what can be. If anything stays eager, raise `CannotCompile` with a reason.

        `checks` are those of the run's first start, which a resume reuses.
        """
        self.checks = dict(checks or {})
        on_gpu: dict[Program, Recording] = {}
        problems: list[str] = []
        for program in self.programs:
            try:
                recording = record(program.step)
                if recording.live[0].device.type == "cuda":
                    on_gpu[program] = recording
                else:
                    program.code = self._native(program, recording)
            except Untraceable as error:
                problems.append(f"{program.name} cannot be traced: {error}")
            except CannotCompile as error:
                problems.append(str(error))
        if on_gpu:
            codes = self._graphs(list(on_gpu.values()), fuse, while_building)
            for (program, recording), code in zip(on_gpu.items(), codes, strict=True):
                program.code = code
                self._graphs_on.add(recording.live[0].device)
        if problems:
            raise CannotCompile(problems[0])

    def compiled_any(self) -> bool:
        """Whether any step runs compiled."""
        return any(program.code is not program.step for program in self.programs)

    def _native(self, program: Program, recording: Recording) -> Callable[[], object]:
        if (device := recording.live[0].device.type) != "cpu":
            raise CannotCompile(f"there is no compiled path for {device}")
        try:
            # Imported here, so that an eager run does not pay for LLVM's memory.
            from rltrain.compile.native import building, self_check

            native = building.build(recording)
            checked = program.step, native, recording
            if program.checked_by and program.name not in self.checks:
                shorter = record(program.checked_by)
                checked = program.checked_by, building.build(shorter), shorter
        except Exception as error:  # a fault of the compiler must not cost the run
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise CannotCompile(f"the build of {program.name} failed ({cause})") from error
        if program.name not in self.checks:
            self.checks[program.name] = self_check.outcome(*checked)
        if self.checks[program.name] == self_check.FAILED:
            raise CannotCompile(f"the native code of {program.name} differed from eager torch")
        return native

    def _graphs(
        self, recordings: list[Recording], fuse: bool, while_building: Waiting
    ) -> list[Callable[[], object]]:
        if fuse:
            try:
                with while_building():
                    codes = [graphed_step(recording, fuse=True) for recording in recordings]
                self.fused = True
                return codes
            except RuntimeError as error:  # a plain graph needs no Triton or C compiler
                self.not_fused = f"torch.compile failed: {error}".splitlines()[0]
        try:
            return [graphed_step(recording, fuse=False) for recording in recordings]
        except RuntimeError as error:
            raise CannotCompile(f"CUDA graph capture failed: {error}".splitlines()[0]) from error
