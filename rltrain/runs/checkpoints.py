"""The `checkpoints/` folder of a run."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from rltrain.maths.schedules import passes_multiple
from rltrain.options import Count, Duration, Options, described, seconds
from rltrain.runs.storage import DamagedFile, load_tensors, save_tensors


class CheckpointOptions(Options):
    every: Annotated[Count | Duration, described("a number of steps, or a duration such as 5m")]
    keep: Count


class Checkpoints:
    def __init__(self, run_folder: Path, options: CheckpointOptions) -> None:
        self._folder = run_folder / "checkpoints"
        self._options = options
        self._seconds = seconds(options.every) if isinstance(options.every, str) else 0.0
        self._saved_at = time.monotonic()

    def exist(self) -> bool:
        return bool(self._newest_first())

    def is_due(self, before: int, step: int) -> bool:
        every = self._options.every
        if isinstance(every, int):
            return passes_multiple(before, step, every)
        return time.monotonic() - self._saved_at >= self._seconds

    def save(self, step: int, state: dict[str, Any]) -> None:
        self._folder.mkdir(exist_ok=True)
        save_tensors(self._folder / f"{step:012d}.pt", "checkpoint", {"step": step, "state": state})
        for old in self._newest_first()[self._options.keep :]:
            old.unlink()
        self._saved_at = time.monotonic()

    def load_newest(self, notify: Callable[[str], None]) -> dict[str, Any] | None:
        """The state in the newest checkpoint that is whole, or None if none was ever written."""
        damaged: list[Path] = []
        for path in self._newest_first():
            try:
                contents = load_tensors(path, "checkpoint")
            except DamagedFile:
                damaged.append(path)
                continue
            for newer in damaged:  # set aside, or they would push whole ones out of `keep`
                notify(f"The checkpoint {newer.name} is damaged; going on from {path.name}.")
                newer.replace(newer.with_suffix(".damaged"))
            return contents["state"]
        if damaged:
            raise DamagedFile(
                f"Every checkpoint in {self._folder} is damaged. "
                "Restore one, or start a new run in another dir."
            )
        return None

    def _newest_first(self) -> list[Path]:
        return sorted((p for p in self._folder.glob("*.pt") if p.stem.isdecimal()), reverse=True)
