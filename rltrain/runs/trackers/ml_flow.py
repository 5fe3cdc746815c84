"""The tracker for MLflow."""

import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from rltrain.config.nesting import leaves
from rltrain.runs.settings import spelled
from rltrain.runs.trackers import TrackedRun

_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LONGEST_NAME, _LONGEST_VALUE = 250, 5000
_DATABASES = "sqlite", "postgresql", "mysql", "mssql"


class MLflow:
    """Finds its run again by the tag `rltrain.id`, because MLflow chooses a run's own id."""

    def __init__(self, run: TrackedRun) -> None:
        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').resolve()}"
        with _ready_store(uri):
            self._client: Any = mlflow.MlflowClient(uri)
            experiment = self._experiment(run.project)
        self._is_a_database = uri.startswith(_DATABASES)
        earlier = self._client.search_runs([experiment], f"tags.`rltrain.id` = '{run.id}'")
        tags = {"rltrain.id": run.id}
        own = earlier[0] if earlier else self._client.create_run(experiment, tags=tags)
        self._id, self.last_step = own.info.run_id, run.step if earlier else 0
        self._client.update_run(self._id, "RUNNING", run.name[:_LONGEST_NAME])
        self._describe(run, own.data.params)
        self._metrics: list[Any] = []
        self.location = f"run {self._id} in {re.sub(r'//[^/]*@', '//', uri)}"  # with no password

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Keep a row for the next `flush`."""
        now = time.time_ns() // 10**6
        self._metrics += [Metric(self._name(name, 1), x, now, step) for name, x in metrics.items()]

    def flush(self) -> None:
        """Send the rows. The client splits them into batches that a server takes."""
        self._client.log_batch(self._id, metrics=self._metrics, synchronous=True)
        self._metrics = []

    def add_video(self, step: int, path: Path) -> None:
        self._client.log_artifact(self._id, str(path), "videos")

    def add_policy(self, path: Path) -> None:
        self._client.log_artifact(self._id, str(path))

    def close(self, status: str) -> None:
        self._client.set_terminated(self._id, _STATUSES[status])

    def _experiment(self, project: str | None) -> str:
        if not project and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        name = project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "rltrain"
        if found := self._client.get_experiment_by_name(name):
            return found.experiment_id
        try:
            return self._client.create_experiment(name)
        except MlflowException:
            if found := self._client.get_experiment_by_name(name):  # another job was quicker
                return found.experiment_id
            raise

    def _describe(self, run: TrackedRun, known: Mapping[str, str]) -> None:
        """A param cannot change, so the value that a resume gives it becomes a tag."""
        now = {self._name(key): spelled(x)[:_LONGEST_VALUE] for key, x in leaves(run.config)}
        params = [Param(key, value) for key, value in now.items() if key not in known]
        tags = dict.fromkeys(map(self._name, run.tags), "true")
        tags |= {"group": run.group} if run.group else {}
        tags |= {self._name(f"changed.{k}"): x for k, x in now.items() if known.get(k, x) != x}
        entries = [RunTag(key, value) for key, value in tags.items()]
        self._client.log_batch(self._id, params=params, tags=entries, synchronous=True)

    def _name(self, text: str, folders: int = 0) -> str:
        """MLflow takes few signs, and only names that are plain relative paths too.

        Its file store, which a server may use too, cannot have both a file `episode/return` and
        a folder of that name for `episode/return/ROLE`. So there a name has only so many `folders`.
        """
        parts = re.sub(r"[^\w .\-/]", "_", text)[:_LONGEST_NAME].split("/")
        parts = [re.sub(r"^\.+|^$", "_", part) for part in parts]
        kept = len(parts) - 1 if self._is_a_database else min(folders, len(parts) - 1)
        return "/".join([*parts[:kept], ".".join(parts[kept:])])


@contextmanager
def _ready_store(uri: str) -> Iterator[None]:
    """MLflow takes seconds to make a SQLite store. A kill or a second job would break it then."""
    if not uri.startswith("sqlite:///"):
        yield
        return
    path = Path(uri.removeprefix("sqlite:///").partition("?")[0])
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _make_store(path)
        yield


def _make_store(path: Path) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        new = Path(folder, path.name)
        mlflow.MlflowClient(f"sqlite:///{new}").search_experiments()
        # Copied, since MLflow keeps it open.
        with closing(sqlite3.connect(new)) as made, closing(sqlite3.connect(partial)) as copy:
            made.backup(copy)
    partial.replace(path)
