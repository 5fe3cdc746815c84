"""Where a run's metrics go: its CSV files, TensorBoard and the trackers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rltrain.errors import Notify
from rltrain.runs.csv_files import Row
from rltrain.runs.csv_log import FIRST_COLUMNS, CsvLog, Written
from rltrain.runs.folder import RunFolder
from rltrain.runs.tensorboard import EventFile
from rltrain.runs.trackers import Tracker


class Logs:
    """Writes what a run logs. Call `open` first."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._files = {name: CsvLog(folder.path / name) for name in FIRST_COLUMNS}
        self._events: EventFile | None = None
        self.trackers: list[Tracker] = []  # beside TensorBoard

    def check(self, step: int) -> None:
        """Raise `BadInput` if a CSV file can no longer be read up to the loaded `step`."""
        for file in self._files.values():
            file.check(step)

    def open(self, step: int, logged_step: int, notify: Notify) -> None:
        """Start writing after `step`, and drop what the run wrote beyond the loaded state.

        `logged_step` is that of the state's last metrics: `step` itself may be logged after a save.
        """

        def open_all() -> None:
            for name, file in self._files.items():
                file.path = self._folder.path / name
                file.open(step, notify)
            first_dropped = logged_step + 1 if logged_step else 0
            self._events = EventFile(self._folder.path / "tensorboard", first_dropped)

        self._folder.write(open_all)

    def add_metrics(self, step: int, seconds: float, metrics: Mapping[str, float]) -> None:
        """Add a row to `metrics.csv`, and give it to TensorBoard and the other trackers."""
        row = {"time": round(seconds, 3), **metrics}
        self.add_rows("metrics.csv", [{"step": step, **row}])
        for tracker in (self._events, *self.trackers) if self._events else ():
            tracker.log(step, row)

    def add_rows(self, name: str, rows: Sequence[Row]) -> None:
        self._folder.write(lambda: self._files[name].append(rows))

    def flush(self) -> None:
        """Make sure that the folder, wherever it is now, holds all that was written."""

        def flush_all() -> None:
            if self._events:
                for name, file in self._files.items():
                    file.path = self._folder.path / name
                    file.sync()
                self._events.restore_in(self._folder.path / "tensorboard")

        self._folder.write(flush_all)

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        if self._events:
            self._events.close()
        self._events = None

    def state_dict(self) -> dict[str, Any]:
        """What each CSV file should hold, as the fields of `Written`."""
        return {name: asdict(file.written) for name, file in self._files.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over what the files held then. `open` brings them back to it."""
        for name, fields in state.items():
            self._files[name].written = Written(**fields)
