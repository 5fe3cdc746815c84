"""Reads and writes CSV files: UTF-8, with commas, and the columns' names in the first row."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rltrain.errors import BadInput
from rltrain.runtime.storage import replacing
from rltrain.system.files import when_free

Row = Mapping[str, Any]

_PIECE_BYTES = 2**20
_SEPARATORS = {";": "semicolons", "\t": "tabs"}  # only to name them in a message
_HOW_TO_SAVE = "Save it as CSV in UTF-8, with commas between cells and points in numbers."


class UnreadableTable(BadInput):
    """A CSV file is not laid out as a run writes it."""

    def __init__(self, path: Path, cause: str, fix: str = "") -> None:
        super().__init__(f"{path} {cause}. {fix}".rstrip())
        self._parts = path, cause, fix

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._parts


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    """Write a whole file."""
    columns, cells = as_cells([], rows)
    with replacing(path) as file:
        file.write(encode([columns, *cells]))


def as_cells(columns: Sequence[str], rows: Sequence[Row]) -> tuple[list[str], list[list[Any]]]:
    """`columns` with any new names of `rows` after them, and the cells of each row."""
    rows = [{_as_text(name): _as_text(value) for name, value in row.items()} for row in rows]
    columns = list(dict.fromkeys(chain(columns, *rows)))
    return columns, [[row.get(name) for name in columns] for row in rows]


def encode(rows: Iterable[Sequence[Any]]) -> bytes:
    """The lines of a file for these cells."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def read_cells(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of the header, and then of each row. Raises `UnreadableTable`.

    Empty rows are left out, and so is a last row that a kill has cut short.
    """
    if not path.exists():
        return
    with when_free(path, lambda: path.open(encoding="utf-8-sig", newline="")) as file:
        reader, width = csv.reader(file), 0
        rows = ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
        try:
            for line, cells in rows:
                width = width or len(cells)
                if len(cells) == width:
                    yield line, cells
                elif len(cells) > width or next(rows, None) or ends_with_a_line_end(path):
                    raise UnreadableTable(
                        path, f"has {width} columns, but line {line} has {len(cells)}"
                    )
        except UnicodeDecodeError:
            cause = "is not UTF-8 text; a spreadsheet may have saved it in UTF-16 or a code page"
            raise UnreadableTable(path, cause, _HOW_TO_SAVE) from None
        except csv.Error as error:
            raise UnreadableTable(path, f"is damaged in line {reader.line_num}: {error}") from None


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    """Each row by the columns' names."""
    rows = read_cells(path)
    _, header = next(rows, (0, []))
    return (dict(zip(header, cells, strict=True)) for _, cells in rows)


def read_columns(path: Path) -> list[str]:
    """The names of the columns in one of a run's files."""
    _, header = next(read_cells(path), (0, []))
    if header:
        find_columns(path, header, ["step"])
    return [name.strip() for name in header]


def read_numbers(path: Path, names: Sequence[str]) -> np.ndarray:
    """`[rows, names]` of one of a run's files, in the order of its steps.

    It has the rows that hold a finite number in each of these columns.
    """
    if not set(names) <= set(read_columns(path)):
        return np.empty((0, len(names)))
    rows, names = read_cells(path), ["step", *names]
    places = list(zip(names, find_columns(path, next(rows)[1], names), strict=True))
    values = (number(path, line, name, cells[i]) for line, cells in rows for name, i in places)
    numbers = np.fromiter(values, float).reshape(-1, len(names))
    numbers = numbers[np.isfinite(numbers).all(axis=1)]
    return numbers[np.argsort(numbers[:, 0], kind="stable"), 1:]


def find_columns(path: Path, header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each name is in `header`. Raises `UnreadableTable` unless it is there once."""
    found = [name.strip() for name in header]
    for name in map(str.strip, names):
        if found.count(name) > 1:
            raise UnreadableTable(path, f"has the column {name} twice")
        if name in found:
            continue
        for mark, word in _SEPARATORS.items():
            if mark in header[0]:
                raise UnreadableTable(path, f"has {word} between its cells", _HOW_TO_SAVE)
        cause = f"has no column {name} in its first row, which starts {','.join(header)[:60]!r}"
        raise UnreadableTable(path, cause, "That row should hold the names that the run wrote.")
    return [found.index(name.strip()) for name in names]


def number(path: Path, line: int, column: str, cell: str) -> float:
    """The number in a cell, or NaN if it is empty. Raises `UnreadableTable`."""
    try:
        return float(cell) if cell.strip() else math.nan
    except ValueError:
        cause = f"has {cell[:40]!r} for {column} in line {line}, which is not a plain number"
        fix = "Write it like -1234.5, with a decimal point and no comma."
        raise UnreadableTable(path, cause, fix) from None


def ends_with_a_line_end(path: Path) -> bool:
    """Whether the last row of a file is certain to be whole."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        return file.read(1) in (b"\n", b"\r", b"")


def pieces(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The next `size` bytes of a file that may be large."""
    return (file.read(min(left, _PIECE_BYTES)) for left in range(size, 0, -_PIECE_BYTES))


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    value = value.replace("\r\n", "\n").replace("\r", "\n")  # csv leaves a lone CR unquoted
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\n")) else value
