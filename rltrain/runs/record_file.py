"""One of a run's CSV files, which the run goes on writing whatever other programs do to it."""

import math
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from rltrain.errors import BadInput
from rltrain.runs import edits
from rltrain.runs.edits import Written
from rltrain.runs.tables import Row, UnreadableTable, as_cells, encode, pieces, read_cells
from rltrain.runtime.storage import keep_a_copy, replacing
from rltrain.system.files import hold_open, when_free


class RecordFile:
    """Knows what it has written, and never overwrites anything else without keeping a copy."""

    def __init__(self, path: Path) -> None:
        self.path, self.written = path, Written()
        self._held: BinaryIO | None = None  # it outlives a file that is deleted or replaced
        self._notify: Callable[[str], None] = lambda _: None

    def check(self, step: int) -> None:
        """Raise `BadInput` if the rows up to `step` are needed but cannot be read."""
        try:
            if self.written.rows and not edits.is_untouched(self.path, self.written, step):
                edits.recover(self.path, self.written, step)
        except OSError as error:
            raise BadInput(f"Cannot read {self.path}: {error.strerror}.") from None
        except UnreadableTable as error:
            raise BadInput(
                f"{error}\nNothing was changed. Mend the file, or move it away to go on "
                "without its rows."
            ) from None

    def open(self, step: int, notify: Callable[[str], None]) -> None:
        """Drop what the run wrote after the state that was loaded, which is that of `step`."""
        self._notify = notify
        self._mend(step)

    def append(self, rows: Sequence[Row]) -> None:
        """Add rows, and a column for each new name. If that fails, it can be tried again."""
        self.mend_if_resized()
        columns, cells = as_cells(self.written.columns or [], rows)
        if columns != self.written.columns:
            self._widen(columns, cells)
            return
        text, before = encode(cells), self.written
        with when_free(self.path, lambda: self.path.open("ab")) as file:
            file.write(text)
        size, checksum = before.size + len(text), zlib.crc32(text, before.checksum or 0)
        self.written = Written(before.rows + len(rows), columns, size, checksum, before.flaw)

    def mend_if_resized(self) -> None:
        """A quick look at whether another program has changed or removed the file."""
        try:
            if self.path.stat().st_size == self.written.size:
                return
        except FileNotFoundError:
            pass
        self._mend(math.inf)

    def sync(self) -> None:
        """Bring the rows to the disk, so that a power cut leaves all that a checkpoint counts."""
        self.mend_if_resized()
        with when_free(self.path, lambda: self.path.open("ab")) as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        """Let go of the file."""
        if self._held:
            self._held.close()
        self._held = None

    def _mend(self, step: float) -> None:
        """Make the file hold what was written, or as much of it as is left."""
        if edits.is_untouched(self.path, self.written, step):
            self._copy_from(lambda: self.path.open("rb"))
        elif (held := self._held) and edits.begins_as_written(held, self.written):
            if self.path.exists():
                self._keep_the_users_file("Its rows are restored.")
            self._copy_from(lambda: nullcontext(held))
        else:
            self._go_on_with(self._recovered(step))

    def _recovered(self, step: float) -> edits.Recovered:
        try:
            return edits.recover(self.path, self.written, step)
        except UnreadableTable as error:  # a run that is training does not stop for this
            self._notify(str(error))
            return edits.nothing_recovered(self.path, self.written, "could not be read")

    def _go_on_with(self, found: edits.Recovered) -> None:
        if found.flaw:
            self._notify(f"{self.path} {found.flaw}. The run goes on with it as it is.")
        if found.is_edited or (found.flaw and self.path.exists() and self.path.stat().st_size):
            verified = self.written.checksum is not None and not found.flaw
            self._keep_the_users_file(
                "Its rows are restored." if verified else "The run takes over what it can read."
            )
        self._replace(found.columns, found.lines, found.flaw or self.written.flaw)

    def _keep_the_users_file(self, outcome: str) -> None:
        copy = keep_a_copy(self.path, "edited")
        self._notify(
            f"{self.path} was changed outside the run, and is kept as {copy.name}. {outcome}"
        )

    def _widen(self, columns: list[str], new_rows: list[list[object]]) -> None:
        if not edits.is_untouched(self.path, self.written):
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
