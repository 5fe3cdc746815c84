"""Machine code that another process can run on arrays of its own, without torch."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rltrain.compile.native.machine import Machine

Errors = Sequence[tuple[type[Exception], str]]  # those that the code can return, numbered from 1

BASES = "bases"  # the code's table of pointers, one for each block of memory that it uses


def set_bases(engine: Any, addresses: Sequence[int]) -> None:
    table = (ctypes.c_void_p * len(addresses)).from_address(engine.get_global_value_address(BASES))
    table[:] = [*addresses]


def error_numbered(number: int, errors: Errors) -> Exception:
    kind, message = errors[number - 1]
    return kind(f"In compiled code, {message}. device.compile=false shows where.")


@dataclass(frozen=True)
class PortableFunction:
    """A recorded function that calls no torch, as an object file for this machine."""

    machine: Machine
    code: bytes
    name: str
    blocks: int  # how many it uses
    errors: Errors

    def load(self, blocks: Sequence[np.ndarray]) -> Callable[[], None]:
        """The function, which works on these blocks in place of those of its `Arena`."""
        engine = self.machine.load("", self.code)
        set_bases(engine, [block.ctypes.data for block in blocks[: self.blocks]])
        call = ctypes.CFUNCTYPE(ctypes.c_int32)(engine.get_function_address(self.name))

        def run(_kept_alive: object = (engine, blocks)) -> None:
            if number := call():
                raise error_numbered(number, self.errors)

        return run
