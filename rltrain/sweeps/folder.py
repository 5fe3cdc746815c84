"""A sweep's folder, and its `sweep.json`: every job's config, so that any can start later."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rltrain.runs.folder import RunFolder
from rltrain.runtime.storage import load_json, refusing_a_taken_folder, save_json, stamp
from rltrain.sweeps.job import Job
from rltrain.system.locks import Lock


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.shown = path  # as the user wrote it
        self.path = path.absolute()
        self.hydra_file = self.path / "multirun.yaml"
        self._file = self.path / "sweep.json"

    def holds_sweep(self) -> bool:
        if RunFolder(self.shown).holds_run():  # which also refuses a path that cannot be used
            return False
        return self._file.exists() or self.hydra_file.exists()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        lock = Lock(self.path / ".sweep.lock")
        with refusing_a_taken_folder(self.shown, "running the sweep"):
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def read(self) -> dict[str, Any]:
        if not self._file.exists():
            return stamp("sweep") | {"jobs": {}}
        return load_json(self._file, "sweep")

    def jobs(self) -> dict[str, Job]:
        return {
            name: Job(name, job["config"], environment=job["environment"])
            for name, job in self.read()["jobs"].items()
        }

    def record(self, jobs: Sequence[Job] = (), **fields: Any) -> None:
        record = self.read() | fields
        known = record.pop("jobs")
        known |= {job.name: {"config": job.values, "environment": job.environment} for job in jobs}
        if jobs:  # where a job that starts later finds its env's files
            record.setdefault("directory", str(Path.cwd()))
        save_json(self._file, record | {"jobs": known})
