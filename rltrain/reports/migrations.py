"""Judges the CSV files of a run whose `run.json` is from before it had their checksums."""

from collections.abc import Sequence
from pathlib import Path

from rltrain.runs.csv_files import ends_with_a_line_end, read_columns, read_numbers, read_rows
from rltrain.runs.csv_log import FIRST_COLUMNS


def flaw_without_a_checksum(path: Path, columns: Sequence[str]) -> str | None:
    """What the file itself shows to be wrong in those columns."""
    header = read_columns(path)
    if header and header[-1] in columns and not ends_with_a_line_end(path):
        return f"{path} has no line end after its last number, which may be cut short."
    # Other columns have gaps of their own, as before the first episode has ended.
    full = [name for name in columns if name in FIRST_COLUMNS[path.name] and name in header]
    if full and len(read_numbers(path, full)) < sum(1 for _ in read_rows(path)):
        return f"{path} has rows without a finite {' or '.join(full)}, which are left out."
    return None
