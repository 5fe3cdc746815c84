"""Passes a run's rows to one tracker from a thread, and remembers how far that has come."""

import os
import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltrain.config.references import resolved
from rltrain.config.secrets import hidden
from rltrain.errors import BadInput, Notify
from rltrain.runs.csv_files import read_rows
from rltrain.runs.folder import RunFolder
from rltrain.runs.settings import spelled
from rltrain.runs.trackers import TrackedRun
from rltrain.runs.trackers.migrations import upgraded_state
from rltrain.runs.trackers.options import SHIPPED, Entry, name_of
from rltrain.runtime import storage
from rltrain.system.failures import scrubbed
from rltrain.system.server_process import ServerProcess

FILE = "trackers.json"
Row = tuple[int, dict[str, float]]

SECONDS_BETWEEN_BATCHES = 2.0
FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 600.0  # seconds until a tracker that failed is tried again
_ROWS_IN_A_BATCH = 100
_LONGEST_CAUSE = 300  # characters


class SyncState:
    """`trackers.json`: a run's id in the trackers, and how far each has come. For any thread."""

    def __init__(self, folder: RunFolder, home: Path, notify: Notify) -> None:
        """A new run's trackers work in `home`, now and after a resume from elsewhere."""
        self._folder, self._lock = folder, threading.Lock()
        new = {"id": secrets.token_hex(8), "directory": str(home), "sent": {}, "closed": {}}
        self._contents: dict[str, Any] = storage.stamp("trackers") | new
        file = folder.path / FILE
        try:
            self._contents = upgraded_state(_checked(storage.load_json(file, "trackers")), file)
        except FileNotFoundError:
            pass
        except (OSError, storage.DamagedFile):
            notify(f"{folder.shown / FILE} is damaged, so the trackers get a new run.")
        # A folder that is moved keeps its inode, and one that is restored keeps its path.
        was = self._contents.get("folder")
        if was and not any(was.get(name) == own for name, own in self._place().items()):
            notify(f"{folder.shown} is a copy of {was.get('path')}, so the trackers get a new run.")
            self._contents |= new | {"directory": self._contents["directory"]}
        self.id: str = self._contents["id"]
        directory = Path(self._contents["directory"])
        self.directory = directory if directory.is_dir() else home

    def sent(self, tracker: str) -> int:
        """The step of the last row that the tracker has taken."""
        return self._contents["sent"].get(tracker, 0)

    def closed(self, tracker: str) -> str | None:
        """The status that the tracker was closed with, unless it has been opened since."""
        return self._contents["closed"].get(tracker)

    def update(self, tracker: str, step: int, closed: str | None = None) -> None:
        """Note how far the tracker has come."""
        with self._lock:
            self._contents["sent"][tracker], self._contents["closed"][tracker] = step, closed
            with suppress(OSError):  # then some rows are sent twice
                self._save()

    def rewind(self, step: int) -> None:
        """The run goes on after `step`, so what any tracker has of later steps is outdated."""
        sent = self._contents["sent"]
        sent |= {tracker: min(last, step) for tracker, last in sent.items()}
        self._contents["closed"] = {}
        self._folder.write(self._save)

    def _place(self) -> dict[str, Any]:
        path = self._folder.path.resolve()
        return {"path": str(path), "inode": path.stat().st_ino}

    def _save(self) -> None:
        self._contents |= storage.stamp("trackers") | {"folder": self._place()}
        storage.save_json(self._folder.path / FILE, self._contents)


def _checked(contents: dict[str, Any]) -> dict[str, Any]:
    kinds = {"id": str, "directory": str, "sent": dict, "closed": dict}
    has_fields = all(type(contents.get(name)) is kind for name, kind in kinds.items())
    has_fields &= isinstance(contents.get("folder", {}), dict)
    if not (has_fields and all(type(step) is int for step in contents["sent"].values())):
        raise storage.DamagedFile
    return contents


class _Failed(Exception):
    """The tracker has raised an error."""


class TrackerClient:
    """A `Tracker` that stands in for one in another process.

    What that one has missed, in a failure or a kill, is read back from `metrics.csv`.
    """

    def __init__(
        self, entry: Entry, run: TrackedRun, folder: RunFolder, state: SyncState, step: int
    ) -> None:
        """`step` is that of the last row that `metrics.csv` has already."""
        call = {"_target_": SHIPPED[entry]} if isinstance(entry, str) else entry
        self.name, (self._call,) = name_of(entry), resolved([call], "log.to")
        (shown,) = hidden([entry], "log.to", told_apart=True)
        self._key = spelled(shown) + (f" in {run.project}" if run.project else "")
        self._run, self._folder, self._state, self._logged = run, folder, state, step
        self._rows: deque[Row] = deque()
        self._status: str | None = None
        self._ending = threading.Event()
        self._process: ServerProcess | None = None
        self._thread = threading.Thread(target=self._keep_trying, daemon=True)
        self._heard_at = time.monotonic()
        self._given_up = False
        # For the main thread, which alone may write to the terminal and the log.
        self.location: str | None = None
        self.notices: deque[str] = deque()

    def start(self) -> None:
        self._thread.start()

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Queue a row that `metrics.csv` now has."""
        self._rows.append((step, {name: float(value) for name, value in metrics.items()}))
        self._logged = step

    def end(self, status: str) -> None:
        """Have the rest sent, and the tracker closed."""
        self._status, self._heard_at = status, time.monotonic()
        self._ending.set()

    def wait(self, is_too_long: Callable[[float], bool]) -> None:
        """Wait for that, until `is_too_long` for the seconds since the tracker last answered."""
        try:
            while self._thread.is_alive() and not is_too_long(time.monotonic() - self._heard_at):
                self._thread.join(0.1)
        finally:
            self._given_up = True
            while self._thread.is_alive():
                if process := self._process:
                    process.kill()
                self._thread.join(0.1)

    def is_complete(self, status: str) -> bool:
        """Whether the tracker has all of a run that has ended with `status`."""
        return self._state.closed(self._key) == status

    def _keep_trying(self) -> None:
        pause, has_failed = FIRST_PAUSE, False
        while not self._given_up:
            is_last_try = self._ending.is_set()
            try:
                self._serve()
                return
            except (_Failed, BadInput, OSError, EOFError) as error:
                if not (has_failed or self._given_up):
                    cause = "its process has ended" if isinstance(error, EOFError) else error
                    self.notices.append(f"{self.name} has failed, and is tried again: {cause}.")
            finally:
                if process := self._process:
                    self._process = None
                    process.close(seconds_to_end=0)
            if is_last_try:
                return
            self._ending.wait(pause)
            pause, has_failed = min(2 * pause, _LONGEST_PAUSE), True

    def _serve(self) -> None:
        """Open the tracker, and send it everything until the run ends."""
        sent = self._open()
        if sent < (logged := self._logged):
            sent = self._send(_stored_rows(self._folder.path, sent, logged), sent)
        has_ended = False
        while not has_ended:
            has_ended = self._ending.wait(SECONDS_BETWEEN_BATCHES)
            queued = [self._rows.popleft() for _ in range(len(self._rows))]
            sent = self._send([row for row in queued if row[0] > sent], sent)
        policies = [self._folder.path / name for name in ("last.pt", "best.pt")]
        is_whole = self._offer("add_policy", [(path,) for path in policies if path.exists()])
        self._ask("close", [(self._status,)])
        self._state.update(self._key, sent, closed=self._status if is_whole else None)

    def _open(self) -> int:
        """Returns the step after which the tracker needs rows."""
        sent = self._state.sent(self._key)
        self._process = ServerProcess(f"{__package__}.server", _environment(), [])
        run = replace(self._run, folder=self._folder.path, step=sent)
        last_step, location = self._ask(self._call, run, self._state.directory, sys.path)
        self.location = location and str(location)
        sent = sent if last_step is None else min(sent, int(last_step))
        self._state.update(self._key, sent)
        return sent

    def _send(self, rows: list[Row], sent: int) -> int:
        """Returns the step of the last row that has been sent."""
        for first in range(0, len(rows), _ROWS_IN_A_BATCH):
            batch = rows[first : first + _ROWS_IN_A_BATCH]
            self._ask("log", batch)
            self._ask("flush", [()])
            for step in (step for step, metrics in batch if "eval/return" in metrics):
                for path in sorted(self._folder.path.glob(f"videos/{step:012d}*.mp4")):
                    self._offer("add_video", [(step, path)])
            sent = batch[-1][0]
            self._state.update(self._key, sent)
        return sent

    def _offer(self, method: str, calls: list[Any]) -> bool:
        """A tracker that cannot store files still gets the metrics."""
        try:
            self._ask(method, calls)
        except _Failed as error:
            self.notices.append(f"{self.name} has failed in {method}: {error}.")
            return False
        return True

    def _ask(self, *request: Any) -> Any:
        assert self._process
        self._process.channel.send(request)
        error, result = self._process.channel.recv()
        self._heard_at = time.monotonic()
        if error:
            raise _Failed(" ".join(scrubbed(error).split())[:_LONGEST_CAUSE].rstrip(".: "))
        return result


def _stored_rows(folder: Path, after: int, last: int) -> list[Row]:
    rows = []
    for cells in read_rows(folder / "metrics.csv"):
        numbers = {}
        for name, cell in cells.items():
            with suppress(ValueError):  # an empty cell
                numbers[name] = float(cell)
        if after < (step := numbers.pop("step", 0)) <= last:
            rows.append((int(step), numbers))
    return rows


def _environment() -> dict[str, str]:
    """The user's own settings win. The process finds rltrain where this one has."""
    defaults = {
        "OMP_NUM_THREADS": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # its default takes minutes to give up
        "MLFLOW_LOGGING_LEVEL": "WARNING",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "WANDB_CONSOLE": "off",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
    }
    return defaults | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
