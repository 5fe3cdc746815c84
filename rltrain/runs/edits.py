"""Compares one of a run's CSV files with what the run wrote, which another program may change."""

import math
import re
import zlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rltrain.runs.tables import UnreadableTable, encode, find_columns, number, pieces, read_cells

FIRST_COLUMNS = {
    "metrics.csv": ["step", "time"],
    "episodes.csv": ["step", "env", "return", "length"],
    "eval.csv": ["step", "episodes", "return_mean", "return_std", "length_mean"],
}
_OUR_NUMBERS = re.compile(r"episode/.+|(eval|final|speed|train|task_\d+)/.+|\w+_(mean|std|rate)")
_WHOLE_ROWS_AND_A_CUT_ONE = re.compile(rb"(?:\d+,[^\r\n]*\n)*+(?:[\d\0][^\r\n]*)?")


@dataclass(frozen=True)
class Written:
    """What a run has written to a file. A checkpoint from rltrain 0.1.0 knows only `rows`."""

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
    columns = written.columns or list(
        dict.fromkeys([*first, *filter(None, map(str.strip, header))])
    )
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
    """Whether a run may have written these columns, for a checkpoint that does not know."""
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
