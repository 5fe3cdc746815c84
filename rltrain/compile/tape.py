"""A tape: calls and copies that Python plans now, and that one native call runs later.

Python decides which compiled functions run, and draws their random numbers. While a tape is being
planned, a `Program`, a `Copies` and a `Setting` add themselves to it instead of running. Any other
work on tensors has to go through `later`. The same functions run on the same numbers in the same
order either way, so planning changes no result.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_planned: ContextVar["Tape | None"] = ContextVar("the tape that is being planned", default=None)
_ONE_ROW = np.zeros(1, np.int64)
_FIELDS = 6  # of an entry: see `native/player.py`


def planned() -> "Tape | None":
    return _planned.get()


def later(function: Callable[..., object], *args: Any) -> None:
    """Call it now, or if a tape is being planned, from Python when the tape has come this far."""
    if tape := planned():
        tape.add_python(function, args)
    else:
        function(*args)


class Copies:
    """Copies between fixed, contiguous arrays: `target[:] = source`, or `target[rows] = source`."""

    def __init__(self, *copies: tuple[np.ndarray, np.ndarray, np.ndarray | None]) -> None:
        """Each is a target, a source of its dtype, and any int64 `rows`, read when it runs."""
        self._copies, self._entries = copies, array("q")
        for target, source, rows in copies:
            assert target.dtype == source.dtype
            assert target.flags.c_contiguous
            assert source.flags.c_contiguous
            rows = _ONE_ROW if rows is None else rows
            places = target.ctypes.data, source.ctypes.data, rows.ctypes.data
            self._entries.extend((0, *places, len(rows), source.nbytes // len(rows)))

    def __call__(self) -> None:
        if tape := planned():
            tape.entries.extend(self._entries)
            return
        for target, source, rows in self._copies:
            target[... if rows is None else rows] = source


class Setting:
    """Arrays that Python fills for compiled functions, such as their random numbers."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._parts = [(x.ctypes.data, x.reshape(-1).view(np.uint8).data) for x in arrays]

    def note(self) -> None:
        """Call it after filling them. A tape puts these values back when it has come this far."""
        if tape := planned():
            for address, memory in self._parts:
                tape.entries.extend((0, address, -len(tape.data), tape.one_row, 1, len(memory)))
                tape.data += memory


class Tape:
    """It is planned in parts, and run up to the end of any of them."""

    def __init__(self, runs_alone: bool = False) -> None:
        """With `runs_alone`, no code of the user's runs between its parts."""
        from rltrain.compile.native.player import play  # an eager run does not load LLVM

        self._play, self.runs_alone, self.one_row = play, runs_alone, _ONE_ROW.ctypes.data
        self.entries, self.data = array("q"), bytearray(1)
        self.natives: dict[int, Any] = {}  # by address, so that they outlive the tape
        self._python: list[tuple[int, Callable[..., object], tuple[Any, ...]]] = []
        self._ends: list[tuple[int, int]] = []  # of each part, in the entries and in `_python`
        self._undos: list[tuple[int, Callable[..., object], tuple[Any, ...]]] = []
        self._entry = self._call = self.parts_done = 0

    @contextmanager
    def planning(self) -> Iterator[None]:
        token = _planned.set(self)
        try:
            yield
        finally:
            _planned.reset(token)

    def add_native(self, function: Any) -> None:
        """`function` is a `NativeFunction` that has an `address`."""
        self.natives[function.address] = function
        self.entries.extend((function.address, 0, 0, 0, 0, 0))

    def add_python(self, function: Callable[..., object], args: tuple[Any, ...] = ()) -> None:
        self._python.append((len(self.entries) // _FIELDS, function, args))

    def halt_unless(self, flag: np.ndarray) -> None:
        self.entries.extend((0, 0, flag.ctypes.data, 0, 0, 0))

    def add_undo(self, function: Callable[..., object], *args: Any) -> None:
        """For what planning has changed in Python. `abandon` calls it if this part has not run."""
        self._undos.append((len(self._ends), function, args))

    def end_part(self) -> None:
        self._ends.append((len(self.entries) // _FIELDS, len(self._python)))

    def run(self, parts: int = 1) -> bool:
        """Run so many further parts. False if it has halted."""
        last_entry, last_call = self._ends[self.parts_done + parts - 1]
        try:
            for entry, function, args in self._python[self._call : last_call]:
                if not self._play_to(entry):
                    return False
                function(*args)
                self._call += 1
            return self._play_to(last_entry)
        finally:
            self.parts_done = bisect_right(self._ends, (self._entry, self._call))

    def abandon(self) -> None:
        for part, function, args in reversed(self._undos):
            if part >= self.parts_done:
                function(*args)

    def _play_to(self, end: int) -> bool:
        if self._entry < end:
            self._entry, error = self._play(self.entries, self.data, self._entry, end)
            if error:
                raise self.natives[self.entries[self._entry * _FIELDS]].error_numbered(error)
        return self._entry == end
