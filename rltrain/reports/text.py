"""Tables for the terminal and for Markdown, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from rich.cells import cell_len

Cells = Sequence[Sequence[str]]  # the first row is the header

_MARKUP = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])")  # not the _ inside a word


def printable(text: str) -> str:
    """Spells out line breaks, escape codes and bytes that are not text."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def natural_order(text: str) -> list[str | float]:
    """A sort key that puts seed=2 before seed=10."""
    parts = re.split(r"(\d+(?:\.\d+)?)", text)
    return [*(float(part) if at % 2 else part for at, part in enumerate(parts)), -1, text]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Cells, numeric: Collection[str] = ()) -> str:
    """Never wrapped or cut, so that a row is a line for grep."""
    return "\n".join("  ".join(row).rstrip() for row in _padded(rows, numeric))


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def markdown_table(rows: Cells, numeric: Collection[str] = ()) -> str:
    header, *body = _padded([list(map(markdown_text, row)) for row in rows], numeric)
    rule = [
        "-" * (cell_len(cell) - 1) + (":" if name in numeric else "-")
        for name, cell in zip(rows[0], header, strict=True)
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _padded(rows: Cells, numeric: Collection[str]) -> list[tuple[str, ...]]:
    columns = []
    for column in zip(*rows, strict=True):
        cells = list(map(printable, column))
        width = max(map(cell_len, cells))
        gaps = [(cell, " " * (width - cell_len(cell))) for cell in cells]
        columns.append([gap + cell if column[0] in numeric else cell + gap for cell, gap in gaps])
    return list(zip(*columns, strict=True))
