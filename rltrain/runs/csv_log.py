"""One of a run's CSV files, which the run goes on writing whatever other programs do to it."""

import math
import os
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rltrain.errors import BadInput, Notify
from rltrain.runs.csv_files import (
    Row,
    UnreadableTable,
    as_cells,
    encode,
    find_columns,
    number,
    pieces,
    read_cells,
)
from rltrain.runtime.storage import keep_a_copy, replacing
from rltrain.system.files import hold_open, when_free

FIRST_COLUMNS = {
    "metrics.csv": ["step", "time"],
    "episodes.csv": ["step", "env", "return", "length"],
    "eval.csv": ["step", "episodes", "return_mean", "return_std", "length_mean"],
}
_OUR_NUMBERS = re.compile(r"episode/.+|(eval|final|speed|train|task_\d+)/.+|\w+_(mean|std|rate)")
_WHOLE_ROWS_AND_A_CUT_ONE = re.compile(rb"(?:\d+,[^\r\n]*\n)*+(?:[\d\0][^\r\n]*)?")


@dataclass(frozen=True)
class Written:
    """What a run has written to a file. None stands for what is not known."""

    rows: int = 0
    columns: list[str] | None = None
    size: int = 0
    checksum: int | None = None  # the CRC-32 of those `size` bytes
    flaw: str | None = None  # what was found lost or changed in the file earlier


@dataclass(frozen=True)
class Recovered:
    """What a file holds up to a step, spelled and ordered as a run writes it."""

    columns: list[str]
    lines: list[bytes]
    is_edited: bool  # whether the file holds bytes that the run did not write
    flaw: str | None  # how `lines` differ from those that the run wrote


class _Line(NamedTuple):
    step: float
    env: float
    text: bytes
    has_other_columns: bool


def begins_as_written(file: BinaryIO, written: Written) -> bool:
    """Whether the file starts with the bytes that were written. It is read up to their end."""
    file.seek(0)
    checksum = 0
    for piece in pieces(file, written.size):
        checksum = zlib.crc32(piece, checksum)
    return checksum == written.checksum


def is_untouched(path: Path, written: Written, step: float = math.inf) -> bool:
    """Whether the file holds what was written, and then only what a run adds from `step` on."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        if not begins_as_written(file, written):
            return False
        rest = file.read()
    later = all(int(cell) >= step for cell in re.findall(rb"(?m)^(\d+),", rest))
    return later and bool(_WHOLE_ROWS_AND_A_CUT_ONE.fullmatch(rest))


def recover(path: Path, written: Written, step: float = math.inf) -> Recovered:
    """Read the rows that the run had written at `step`. Raises `UnreadableTable`."""
    first, rows = FIRST_COLUMNS[path.name], read_cells(path)
    _, header = next(rows, (0, []))
    if not header:
        return nothing_recovered(path, written, "was empty" if path.exists() else "was gone")
    named = filter(None, map(str.strip, header))
    columns = written.columns or list(dict.fromkeys([*first, *named]))
    places = find_columns(path, header, columns)
    others = [place for place in range(len(header)) if place not in places]
    numeric = {i: name for i, name in enumerate(columns) if _is_numeric(path, name)}

    lines: list[_Line] = []
    as_a_run_writes = bytearray(encode([header]))
    never_filled = set(others)
    for line, cells in rows:
        row_step = _step_of(path, line, cells[places[0]])
        cells[places[0]] = str(row_step)
        as_a_run_writes += encode([cells])
        filled = {place for place in others if cells[place]}
        never_filled -= filled
        if row_step <= step:
            own, numbers = [cells[place] for place in places], {}
            for place, name in numeric.items():
                numbers[name], own[place] = number(path, line, name, own[place]), own[place].strip()
            lines.append(_Line(row_step, numbers.get("env", 0), encode([own]), bool(filled)))

    in_order = all(a.step <= b.step for a, b in pairwise(lines))
    if not in_order:
        lines.sort(key=lambda each: (each.step, each.env))
    surplus = lines[written.rows :]
    if surplus and surplus[0].step == step and len(set(lines)) == len(lines):
        del lines[written.rows :]  # the run wrote these after its checkpoint of that step
    texts = [each.text for each in lines]
    flaw = _flaw(columns, texts, written)
    is_plain = header[: len(columns)] == columns and _is_all_of(path, as_a_run_writes)
    if written.columns is None:
        is_plain &= _could_be_ours(path, columns, len(lines))
    # The run itself adds a column only with a value, and only for the rows from then on.
    only_later_columns = not (never_filled or any(each.has_other_columns for each in lines))
    return Recovered(columns, texts, not (in_order and is_plain and only_later_columns), flaw)


def nothing_recovered(path: Path, written: Written, why: str) -> Recovered:
    """The result for a file of which no row can be used."""
    flaw = f"{why}, and so lacks its first {_rows(written.rows)}" if written.rows else None
    is_edited = path.exists() and path.stat().st_size > 0
    return Recovered(written.columns or FIRST_COLUMNS[path.name], [], is_edited, flaw)


def _is_numeric(path: Path, column: str) -> bool:
    """An episode's info may be text, and so may a column that a user has added."""
    if path.name == "episodes.csv":
        return column in (*FIRST_COLUMNS[path.name], "discounted_return")
    return column in FIRST_COLUMNS[path.name] or bool(_OUR_NUMBERS.fullmatch(column))


def _could_be_ours(path: Path, columns: list[str], rows: int) -> bool:
    """Whether a run may have written these columns, if it is not known which it wrote."""
    if path.name == "episodes.csv":
        return not rows or "discounted_return" in columns
    return all(_is_numeric(path, column) for column in columns)


def _step_of(path: Path, line: int, cell: str) -> int:
    step = number(path, line, "step", cell)
    if not step.is_integer():
        raise UnreadableTable(path, f"has {cell!r} as the step of line {line}")
    return int(step)


def _flaw(columns: list[str], lines: list[bytes], written: Written) -> str | None:
    if len(lines) != written.rows:
        return f"held {_rows(len(lines))} where the run had written {written.rows:,}"
    if written.checksum not in (None, zlib.crc32(b"".join([encode([columns]), *lines]))):
        return "holds values that were edited, or rounded as a spreadsheet does"
    return None


def _is_all_of(path: Path, rows: bytearray) -> bool:
    """Whether the file holds these bytes, and at most a row that a kill has cut after them."""
    contents = path.read_bytes()
    rest = contents[len(rows) :]
    return contents.startswith(rows) and bool(_WHOLE_ROWS_AND_A_CUT_ONE.fullmatch(rest))


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


class CsvLog:
    """Knows what it has written, and never overwrites anything else without keeping a copy."""

    def __init__(self, path: Path) -> None:
        self.path, self.written = path, Written()
        self._held: BinaryIO | None = None  # it outlives a file that is deleted or replaced
        self._notify: Notify = lambda _: None

    def check(self, step: int) -> None:
        """Raise `BadInput` if the rows up to `step` are needed but cannot be read."""
        try:
            if self.written.rows and not is_untouched(self.path, self.written, step):
                recover(self.path, self.written, step)
        except OSError as error:
            raise BadInput(f"Cannot read {self.path}: {error.strerror}.") from None
        except UnreadableTable as error:
            raise BadInput(
                f"{error}\nNothing was changed. Mend the file, or move it away to go on "
                "without its rows."
            ) from None

    def open(self, step: int, notify: Notify) -> None:
        """Drop what the run wrote after the state that was loaded, which is that of `step`."""
        self._notify = notify
        self._mend(step)

    def append(self, rows: Sequence[Row]) -> None:
        """Add rows, and a column for each new name. If that fails, it can be tried again."""
        self._mend_if_resized()
        columns, cells = as_cells(self.written.columns or [], rows)
        if columns != self.written.columns:
            self._widen(columns, cells)
            return
        text, before = encode(cells), self.written
        with when_free(self.path, lambda: self.path.open("ab")) as file:
            file.write(text)
        size, checksum = before.size + len(text), zlib.crc32(text, before.checksum or 0)
        self.written = Written(before.rows + len(rows), columns, size, checksum, before.flaw)

    def _mend_if_resized(self) -> None:
        """A quick look at whether another program has changed or removed the file."""
        with suppress(FileNotFoundError):
            if self.path.stat().st_size == self.written.size:
                return
        self._mend(math.inf)

    def sync(self) -> None:
        """Bring the rows to the disk, so that a power cut leaves all that a checkpoint counts."""
        self._mend_if_resized()
        with when_free(self.path, lambda: self.path.open("ab")) as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def _mend(self, step: float) -> None:
        """Make the file hold what was written, or as much of it as is left."""
        if is_untouched(self.path, self.written, step):
            self._copy_from(lambda: self.path.open("rb"))
        elif (held := self._held) and begins_as_written(held, self.written):
            if self.path.exists():
                self._keep_the_users_file("Its rows are restored.")
            self._copy_from(lambda: nullcontext(held))
        else:
            self._go_on_with(self._recovered(step))

    def _recovered(self, step: float) -> Recovered:
        try:
            return recover(self.path, self.written, step)
        except UnreadableTable as error:  # a run that is training does not stop for this
            self._notify(str(error))
            return nothing_recovered(self.path, self.written, "could not be read")

    def _go_on_with(self, found: Recovered) -> None:
        if found.flaw:
            self._notify(f"{self.path} {found.flaw}. The run goes on with it as it is.")
        if found.is_edited or (found.flaw and self.path.exists() and self.path.stat().st_size):
            verified = self.written.checksum is not None and not found.flaw
            self._keep_the_users_file(
                "Its rows are restored." if verified else "The run takes over what it can read."
            )
        self._replace(found.columns, found.lines, found.flaw or self.written.flaw)

    def _keep_the_users_file(self, next_step: str) -> None:
        copy = keep_a_copy(self.path, "edited")
        self._notify(
            f"{self.path} was changed outside the run, and is kept as {copy.name}. {next_step}"
        )

    def _widen(self, columns: list[str], new_rows: list[list[object]]) -> None:
        if not is_untouched(self.path, self.written):
            self._mend(math.inf)
        old_rows = (cells for _, cells in islice(read_cells(self.path), 1, None))
        lines = [encode([cells + [""] * (len(columns) - len(cells))]) for cells in old_rows]
        self._replace(columns, lines + [encode([cells]) for cells in new_rows], self.written.flaw)

    def _replace(self, columns: list[str], lines: list[bytes], flaw: str | None) -> None:
        text = b"".join([encode([columns]), *lines])
        with replacing(self.path) as file:
            file.write(text)
        self.written = Written(len(lines), columns, len(text), zlib.crc32(text), flaw)
        self._hold()

    def _copy_from(self, source: Callable[[], AbstractContextManager[BinaryIO]]) -> None:
        # Windows cannot replace an open file, so the source is closed first.
        with replacing(self.path) as new, source() as old:
            old.seek(0)
            new.writelines(pieces(old, self.written.size))
        self._hold()

    def _hold(self) -> None:
        self.close()
        self._held = hold_open(self.path)
