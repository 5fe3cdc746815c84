"""A sweep's folder, and its `sweep.json`: every job's config, so that any can start later."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder, new_folder_path, remove_if_unused
from rltrain.runtime.storage import load_json, refusing_a_taken_folder, save_json, stamp
from rltrain.sweeps.job import SHARED_KEYS, Job
from rltrain.sweeps.migrations import upgraded_job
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
        """The contents of `sweep.json`, or those of a sweep without jobs."""
        if not self._file.exists():
            return stamp("sweep") | {"jobs": {}}
        return load_json(self._file, "sweep")

    def jobs(self) -> dict[str, Job]:
        stored = self.read()
        directory = stored.get("directory")
        return {
            name: Job(name, upgraded_job(job["config"], directory), [], job["environment"])
            for name, job in stored["jobs"].items()
        }

    def as_listed(self, jobs: list[Job]) -> list[Job]:
        """A job that the sweep has listed keeps those values, even if it has not started yet."""
        listed = self.jobs()
        return [
            replace(job, values=job.chosen.over(listed[job.name].values, job.values))
            if job.chosen and job.values["resume"] and job.name in listed
            else job
            for job in jobs
        ]

    def update(self, jobs: Sequence[Job] = (), **fields: Any) -> None:
        """Add `jobs` and `fields` to `sweep.json`."""
        stored = self.read() | fields
        listed = stored.pop("jobs")
        listed |= {job.name: {"config": job.values, "environment": job.environment} for job in jobs}
        if jobs:  # where a job that starts later finds its env's files
            stored.setdefault("directory", str(Path.cwd()))
        save_json(self._file, stored | {"jobs": listed})


@contextmanager
def sweep_folder(jobs: Sequence[Job], is_search: bool) -> Iterator[SweepFolder]:
    """The folder that `jobs` name. A new one under `runs/` is removed if it stays empty."""
    for key in SHARED_KEYS:
        if len({repr(job.values.get(key)) for job in jobs}) > 1:
            raise BadInput(f"{key} is for the whole sweep, but its jobs differ. Give one {key}.")
    values = jobs[0].values
    with ExitStack() as cleanup:
        path = Path(str(values["dir"])).expanduser() if values["dir"] else None
        if path is None:
            if values["resume"]:
                raise BadInput("resume=auto needs to know where to look. Add dir=FOLDER.")
            path = new_folder_path("search" if is_search else "sweep")
            cleanup.callback(remove_if_unused, path)
        if RunFolder(path).holds_run():
            raise BadInput(f"{path} already holds a run. Choose another dir.")
        folder = SweepFolder(path)
        if folder.holds_sweep() and is_search != bool(folder.read().get("search")):
            raise BadInput(f"{path} holds another kind of sweep. Choose another dir.")
        if folder.holds_sweep() and is_search and not values["resume"]:
            raise BadInput(
                f"{path} already holds a search. "
                "Add resume=auto to continue it, or choose another dir."
            )
        yield folder
