"""The compiler's stages, in order."""

from dataclasses import replace

from torch import Tensor

from rltrain.compile.native.instructions import Program
from rltrain.compile.native.listing import listing
from rltrain.compile.native.lowering import lower
from rltrain.compile.native.machine import Machine
from rltrain.compile.native.passes.arranging import arrange_products
from rltrain.compile.native.passes.inlining import inline
from rltrain.compile.native.passes.merging import merge
from rltrain.compile.native.passes.pruning import prune
from rltrain.compile.native.portable import PortableFunction
from rltrain.compile.native.running import Executable, NativeFunction
from rltrain.compile.recording import Function, Recording, record


def optimized(recording: Recording, machine: Machine) -> Program:
    """The recorded function as a program of as few loops as the passes can make it."""
    program = prune(lower(recording))
    program = arrange_products(program, machine.vector_bytes)
    program = prune(inline(program))
    return prune(merge(program))


def build(recording: Recording, machine: Machine | None = None) -> NativeFunction:
    """The recorded function as machine code, by default for this machine."""
    machine = machine or Machine.host()
    return NativeFunction(Executable(optimized(recording, machine), machine))


def portable(recording: Recording) -> tuple[PortableFunction, list[Tensor]] | None:
    """The function for another process, and the blocks that it uses. None if it calls torch."""
    machine = replace(Machine.host(), threads=1)
    plan = Executable(optimized(recording, machine), machine)
    (name, _), *others = plan.calls
    if others or not isinstance(name, str):
        return None
    code = machine.object_file(plan.module.source())
    blocks = plan.arena.blocks
    return PortableFunction(machine, code, name, len(blocks), plan.module.shared.errors), blocks


def show(function: Function) -> str:
    """The program that a function is lowered to on this machine, for people to read."""
    return listing(optimized(record(function), Machine.host()))
