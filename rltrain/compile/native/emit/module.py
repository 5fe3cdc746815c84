"""Writes a whole module: a function for each kernel, and one for each stretch that calls them."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from rltrain.compile.native.emit import threads
from rltrain.compile.native.emit.nests import write_nest
from rltrain.compile.native.emit.tiles import write_product
from rltrain.compile.native.emit.writer import Index, Shared, Writer
from rltrain.compile.native.instructions import Kernel, Product, Program, Repeat
from rltrain.compile.native.machine import Machine
from rltrain.compile.native.passes.arena import Arena
from rltrain.compile.native.portable import BASES


class Module:
    """The native code of one recorded function. It finds its tensors in a table of pointers."""

    def __init__(self, arena: Arena, machine: Machine) -> None:
        self.shared = Shared({"@error = global i32 0": None})
        self.is_threaded = False
        self._arena = arena
        self._machine = machine if threads.has_threads() else replace(machine, threads=1)
        self._functions: list[str] = []
        self._kernels: dict[str, str] = {}  # names by body, so that equal kernels are built once

    def add_stretch(self, kernels: Program, depth: int) -> str:
        """Add a function that runs the kernels and their loops, and return its name.

        It takes the turn of each of the `depth` loops around it. It returns 0, or the number of
        an error in `shared.errors`.
        """
        code, turns = Writer(self.shared), [f"%turn{number}" for number in range(depth)]
        job = code.emit(f"alloca i64, i64 {1 + depth + _depth_of(kernels)}")
        self._run_all(code, kernels, turns, job)
        parameters = ", ".join(f"i64 {turn}" for turn in turns)
        return self._add(code, f"i32 @{{}}({parameters})", "ret i32 0")

    def source(self) -> str:
        table = f"@{BASES} = global [{len(self._arena.blocks)} x ptr] zeroinitializer"
        return "\n".join([table, *self.shared.declarations, *self._functions])

    def _run_all(self, code: Writer, kernels: Program, turns: Sequence[Index], job: str) -> None:
        for item in kernels:
            if isinstance(item, Repeat):
                with code.loop(0, len(item.turns)) as loop:
                    turn = code.add(item.turns.start, code.times(loop.index, item.turns.step))
                    self._run_all(code, item.body, [*turns, turn], job)
            else:
                assert isinstance(item, Kernel)
                self._run(code, item, turns, job)

    def _run(self, code: Writer, kernel: Kernel, turns: Sequence[Index], job: str) -> None:
        body = Writer(self.shared)
        if isinstance(kernel, Product):
            tasks, threaded = write_product(body, kernel, self._machine)
        else:
            tasks = write_nest(body, kernel, self._machine)
            threaded = tasks > 1
        if threaded:  # a job is the number of the next task, and the turns
            self.is_threaded = True
            for place, number in enumerate([0, *turns]):
                code.do(f"store i64 {number}, ptr {code.moved(job, torch.int64, place)}")
            threads.run_on_threads(code, f"@{self._add_thread(body, tasks, len(turns))}", job)
        else:
            with code.loop(0, tasks) as loop:
                self._call(code, body, turns, loop.index)
        if body.may_fail:
            error = code.emit("load i32, ptr @error")
            with code.when(code.emit(f"icmp ne i32 {error}, 0")):
                code.do("store i32 0, ptr @error")
                code.begin_block(f"ret i32 {error}")

    def _add_thread(self, body: Writer, tasks: int, depth: int) -> str:
        """Add a function that takes the job's tasks, one at a time, until none is left."""
        code = Writer(self.shared)
        places = [code.moved("%job", torch.int64, 1 + number) for number in range(depth)]
        turns = [code.emit(f"load i64, ptr {place}") for place in places]
        again = code.begin_block()
        task = code.emit("atomicrmw add ptr %job, i64 1 monotonic")
        with code.when(code.emit(f"icmp slt i64 {task}, {tasks}")):
            self._call(code, body, turns, task)
            code.begin_block(f"br label %{again}")
        return self._add(code, f"internal void @{{}}({threads.thread_parameters()})")

    def _call(self, code: Writer, body: Writer, turns: Sequence[Index], task: Index) -> None:
        text = "\n".join(body.lines)
        if text not in self._kernels:
            parameters = "".join(f"ptr %p{number}, " for number in range(len(body.views)))
            self._kernels[text] = self._add(body, f"internal void @{{}}({parameters}i64 %task)")
        arguments = ""
        for view in body.views:
            block, start = self._arena.locate(view)
            base = code.emit(f"load ptr, ptr getelementptr (ptr, ptr @{BASES}, i64 {block})")
            first = code.moved(base, torch.uint8, start)
            offset = code.offset(turns[: len(view.per_turn)], view.per_turn)
            arguments += f"ptr {code.moved(first, view.dtype, offset)}, "
        code.do(f"call void @{self._kernels[text]}({arguments}i64 {task})")

    def _add(self, code: Writer, head: str, ending: str = "ret void") -> str:
        name = f"f{len(self._functions)}"
        self._functions.append(code.function(head.format(name), ending))
        return name


def _depth_of(program: Program) -> int:
    return max((1 + _depth_of(x.body) for x in program if isinstance(x, Repeat)), default=0)
