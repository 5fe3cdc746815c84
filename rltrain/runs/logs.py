"""A run's CSV files, TensorBoard events and trackers."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rltrain.runs.csv_log import FIRST_COLUMNS, CsvLog, Written
from rltrain.runs.tensorboard import EventFile
from rltrain.runs.trackers import Tracker


class Logs:
    """Writes what a run logs. Call `open` first."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {name: CsvLog(folder / name) for name in FIRST_COLUMNS}
        self._events: EventFile | None = None
        self.trackers: list[Tracker] = []  # beside TensorBoard

    def check(self, step: int) -> None:
        """Raise `BadInput` if the run cannot go on with a file from the loaded state."""
        for file in self._files.values():
            file.check(step)

    def open(
        self,
        step: int,
        notify: Callable[[str], None] = lambda _: None,
        logged_step: int | None = None,
    ) -> None:
        """Start writing after `step`, dropping what the run wrote beyond the loaded state.

        `logged_step` is that of the state's last log: `step` itself may be logged after a save.
        """
        for file in self._files.values():
            file.open(step, notify)
        last = step if logged_step is None else logged_step
        self._events = EventFile(self._folder / "tensorboard", last and last + 1)

    def move_to(self, folder: Path) -> None:
        """Go on in another folder. What it lacks is written again."""
        self._folder = folder
        for name, file in self._files.items():
            file.path = folder / name
        self.flush()

    def log(self, step: int, seconds: float, metrics: Mapping[str, float]) -> None:
        """Add a row to `metrics.csv`, and give it to TensorBoard and the other trackers."""
        row = {"time": round(seconds, 3), **metrics}
        self._files["metrics.csv"].append([{"step": step, **row}])
        for tracker in (self._events, *self.trackers) if self._events else ():
            tracker.log(step, row)

    def add_episodes(self, episodes: list[dict[str, Any]]) -> None:
        """Add rows to `episodes.csv`."""
        self._files["episodes.csv"].append(episodes)

    def add_evaluation(self, row: dict[str, Any]) -> None:
        """Add a row to `eval.csv`."""
        self._files["eval.csv"].append([row])

    def flush(self) -> None:
        """Make sure that the folder holds all that was written."""
        if self._events:
            for file in self._files.values():
                file.sync()
            self._events.restore_in(self._folder / "tensorboard")

    def close(self) -> None:
        """Let go of the files."""
        for file in self._files.values():
            file.close()
        if self._events:
            self._events.close()
        self._events = None

    def written(self) -> dict[str, Any]:
        """What each CSV file should hold, as the fields of `Written`."""
        return {name: asdict(file.written) for name, file in self._files.items()}

    def state_dict(self) -> dict[str, Any]:
        """The number of rows by file, which is all that rltrain 0.1.0 kept, and `written`."""
        rows = {name: file.written.rows for name, file in self._files.items()}
        return rows | {"written": self.written()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over what the files held then. `open` brings them back to it."""
        for name, file in self._files.items():
            known = state["written"][name] if "written" in state else {"rows": state[name]}
            file.written = Written(**known)


class NoLogs(Logs):
    """For a rank that does not lead."""

    def __init__(self) -> None:
        self._files, self._events = {}, None

    def _ignore(self, *arguments: Any, **named: Any) -> None:
        pass

    open = log = add_episodes = add_evaluation = _ignore
