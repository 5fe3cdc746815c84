"""Runs steps eagerly, as native code or as CUDA graphs, behind one callable."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

import torch

from rltrain.compile.cuda_graph import capture, graphed_step
from rltrain.compile.native import CannotCompile, Waiting, native_steps
from rltrain.compile.recorder import Untraceable
from rltrain.compile.recording import Recording, Step, record

T = TypeVar("T")


class Program:
    """Calls a step (see `recording.py`): eagerly, until its compiler replaces the code."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.code: Callable[[], object] = step

    def __call__(self) -> None:
        self.code()


class Compiler:
    """Gathers a run's steps, so that they are built side by side."""

    def __init__(self) -> None:
        self.programs: list[Program] = []
        self.fused = False
        self.not_fused: str | None = None  # why CUDA graphs hold plain kernels, if it failed
        self._graphs_on: set[torch.device] = set()

    def add(self, step: Step) -> Program:
        self.programs.append(Program(step))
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

    def compile(self, fuse: bool = False, while_building: Waiting = nullcontext) -> None:
        """Compile what can be. If anything stays eager, raise `CannotCompile` with a reason."""
        by_device: dict[str, dict[Program, Recording]] = defaultdict(dict)
        problems: list[str] = []
        for program in self.programs:
            try:
                recording = record(program.step)
                by_device[recording.live[0].device.type][program] = recording
            except Untraceable as error:
                problems.append(f"{program.step.__qualname__} cannot be traced: {error}")
        for device, recordings in by_device.items():
            try:
                codes = self._build(device, list(recordings.values()), fuse, while_building)
            except CannotCompile as error:
                problems.append(str(error))
                continue
            for program, code in zip(recordings, codes, strict=True):
                program.code = code
            if device == "cuda":
                self._graphs_on |= {recording.live[0].device for recording in recordings.values()}
        if problems:
            raise CannotCompile(problems[0])

    def compiled_any(self) -> bool:
        return any(program.code is not program.step for program in self.programs)

    def _build(
        self, device: str, recordings: list[Recording], fuse: bool, while_building: Waiting
    ) -> list[Callable[[], object]]:
        if device == "cpu":
            return native_steps(recordings, while_building)
        if device != "cuda":
            raise CannotCompile(f"there is no compiled path for {device}")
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
