"""Runs steps eagerly, as native code or as CUDA graphs, behind one callable."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress

from rltrain.runtime.cuda_graph import graphed_step
from rltrain.runtime.native import CannotCompile, Waiting, native_steps
from rltrain.runtime.recorder import Untraceable
from rltrain.runtime.recording import Recording, Step, record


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
                codes = _build(device, list(recordings.values()), fuse, while_building)
            except CannotCompile as error:
                problems.append(str(error))
                continue
            for program, code in zip(recordings, codes, strict=True):
                program.code = code
        if problems:
            raise CannotCompile(problems[0])

    def compiled_any(self) -> bool:
        return any(program.code is not program.step for program in self.programs)


def _build(
    device: str, recordings: list[Recording], fuse: bool, while_building: Waiting
) -> list[Callable[[], object]]:
    if device == "cpu":
        return native_steps(recordings, while_building)
    if device != "cuda":
        raise CannotCompile(f"there is no compiled path for {device}")
    if fuse:
        # torch.compile needs Triton and a C compiler. A plain graph needs neither.
        with while_building(), suppress(RuntimeError):
            return [graphed_step(recording, fuse=True) for recording in recordings]
    try:
        return [graphed_step(recording, fuse=False) for recording in recordings]
    except RuntimeError as error:
        raise CannotCompile(f"CUDA graph capture failed: {error}".splitlines()[0]) from error
