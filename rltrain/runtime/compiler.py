"""Runs steps eagerly, as native code or as CUDA graphs, behind one callable."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from rltrain.runtime.cuda_graph import graphed_step
from rltrain.runtime.native import CannotCompile, native_steps
from rltrain.runtime.recording import Recording, Step, Untraceable, record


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

    def add(self, step: Step) -> Program:
        self.programs.append(Program(step))
        return self.programs[-1]

    def compile(
        self,
        fuse: bool = False,
        while_building: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """Compile every program, or none and raise `CannotCompile`."""
        by_device: dict[str, dict[Program, Recording]] = {"cpu": {}, "cuda": {}}
        for program in self.programs:
            recording = _record(program.step)
            device = recording.inputs[0].device.type
            if device not in by_device:
                raise CannotCompile(f"there is no compiled path for {device}")
            by_device[device][program] = recording

        code: dict[Program, Callable[[], object]] = {}
        if on_cpu := by_device["cpu"]:
            code |= zip(on_cpu, native_steps(list(on_cpu.values()), while_building), strict=True)
        if on_gpu := by_device["cuda"]:
            with while_building() if fuse else nullcontext():
                code |= {program: _graph(recording, fuse) for program, recording in on_gpu.items()}
        for program in self.programs:
            program.code = code[program]


def _record(step: Step) -> Recording:
    try:
        return record(step)
    except Untraceable as error:
        raise CannotCompile(f"{step.__qualname__} cannot be traced: {error}") from error


def _graph(recording: Recording, fuse: bool) -> Callable[[], object]:
    try:
        return graphed_step(recording, fuse)
    except RuntimeError as error:
        raise CannotCompile(f"CUDA graph capture failed: {error}".splitlines()[0]) from error
