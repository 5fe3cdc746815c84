"""CSV files that grow a row at a time, and a column when one first appears."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.runtime.storage import replacing
from rltrain.system.files import when_free

Row = Mapping[str, Any]


class Table:
    """Call `rewind` before the first `append`."""

    def __init__(self, path: Path, first_columns: Sequence[str]) -> None:
        self.path = path
        self.length = 0
        self._columns = list(first_columns)

    def rewind(self, length: int) -> None:
        """Keep only the first `length` rows of the file, which need not exist."""
        if length:
            self._columns = list(next(read_rows(self.path), self._columns))
        self._rewrite(length)

    def append(self, rows: Sequence[Row]) -> None:
        if not rows:
            return
        rows = [{_as_text(name): _as_text(value) for name, value in row.items()} for row in rows]
        columns = list(dict.fromkeys(chain(self._columns, *rows)))
        if columns != self._columns:
            self._columns = columns
            self._rewrite(self.length)
        with when_free(self.path, lambda: self.path.open("ab")) as file:
            file.write(self._encode(rows))
        self.length += len(rows)

    def _rewrite(self, length: int) -> None:
        self.length = 0
        with replacing(self.path) as file:
            file.write(self._encode([{name: name for name in self._columns}]))
            for row in islice(read_rows(self.path), length):
                file.write(self._encode([row]))
                self.length += 1

    def _encode(self, rows: Iterable[Row]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            yield from csv.DictReader(file)


def read_numbers(path: Path, names: Sequence[str]) -> np.ndarray:
    """`[rows, names]`, of the rows that hold a finite number in each of these columns.

    A last line that is cut short is left out. Other damage raises `ValueError`.
    """
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    lines = text.split("\n")[:-1]
    header = next(csv.reader(lines), [])
    if not set(names) <= set(header) or not any(lines[1:]):
        return np.empty((0, len(names)))
    numbers = np.loadtxt(
        lines[1:],
        delimiter=",",
        quotechar='"',
        comments=None,
        usecols=[header.index(name) for name in names],
        converters=lambda cell: float(cell or "nan"),
        ndmin=2,
    )
    return numbers[np.isfinite(numbers).all(axis=1)]


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    table = Table(path, [])
    table.rewind(0)
    table.append(rows)


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    value = value.replace("\r\n", "\n").replace("\r", "\n")  # csv leaves a lone CR unquoted
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\n")) else value
