"""The `checkpoints/` folder of a run.

With several ranks, each of the others writes `STEP.rankN` before the leader writes `STEP.pt`. So
a checkpoint exists only once all of it does.
"""

import os
import socket
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from rltrain.config.options import Count, Duration, Options, described, seconds
from rltrain.errors import BadInput, Notify
from rltrain.maths.schedules import passes_multiple
from rltrain.runs.folder import RunFolder
from rltrain.runs.migrations import upgraded_checkpoint
from rltrain.runs.recovery import checkpoint_files, load_if_whole
from rltrain.runtime import ranks
from rltrain.runtime.storage import DamagedFile, save_tensors
from rltrain.runtime.transfer import on_the_host


class CheckpointOptions(Options):
    """The `checkpoint` section."""

    every: Annotated[Count | Duration, described("a number of steps, or a duration such as 5m")]
    keep: Count


class Checkpoints:
    """Saves and loads a run's checkpoints, and knows when the next is due."""

    def __init__(self, run: RunFolder, options: CheckpointOptions, config: dict[str, Any]) -> None:
        """Each checkpoint keeps a copy of `config`, and one of the run's `run.json`.

        Raises `BadInput` unless all ranks see the same folder.
        """
        if ranks.count() > 1:
            _check_shared(run)
        self._run, self._options, self._config = run, options, config
        self._seconds = seconds(options.every) if isinstance(options.every, str) else 0.0
        self._saved_at, self._all_lost = time.monotonic(), False
        self.newest_step = 0  # of those that this process has saved or loaded

    @property
    def _folder(self) -> Path:
        return self._run.path / "checkpoints"

    def replace_if_lost(self) -> None:
        """If the folder has no checkpoint any more, make one due at once."""
        self._all_lost = ranks.count() == 1 and not self.exist()  # ranks would have to agree

    def exist(self) -> bool:
        return bool(checkpoint_files(self._run.path))

    def is_due(self, before: int, step: int) -> bool:
        """Whether to save after the round that went from `before` to `step`."""
        every = self._options.every
        if self._all_lost:
            return True
        if isinstance(every, int):
            return passes_multiple(before, step, every)
        late = time.monotonic() - self._saved_at >= self._seconds
        return bool(ranks.pooled([True] if late else []))

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Write this rank's `state` as the checkpoint of `step`, and remove old checkpoints."""
        if ranks.count() == 1:
            self._run.write(lambda: self._write(step, state))
        else:  # one rank alone cannot try again
            self._run.path = ranks.from_leader(self._run.locate)
            self._write(step, state)
        self._saved_at, self._all_lost, self.newest_step = time.monotonic(), False, step

    def load_newest(self, notify: Notify) -> dict[str, Any] | None:
        """The contents of the newest whole checkpoint, or None if none was ever written."""
        damaged: list[Path] = []
        names = ranks.from_leader(lambda: [path.name for path in checkpoint_files(self._run.path)])
        for name in names:
            contents = load_if_whole(_own_part(self._folder / name))
            if ranks.pooled([] if contents else [name]) or not contents:
                damaged.append(self._folder / name)
                continue
            for newer in damaged if ranks.leads() else ():
                notify(f"The checkpoint {newer.name} is damaged; going on from {name}.")
                newer.replace(newer.with_suffix(".damaged"))  # or it would count toward `keep`
            self.newest_step = contents["step"]
            return upgraded_checkpoint(contents)
        if damaged:
            raise DamagedFile(
                f"Every checkpoint in {self._folder} is damaged, or is not an rltrain checkpoint. "
                "Restore one, or start a new run in another dir."
            )
        return None

    def _write(self, step: int, state: dict[str, Any]) -> None:
        self._folder.mkdir(exist_ok=True)
        own = _own_part(self._folder / f"{step:012d}.pt")
        contents = {"step": step, "state": on_the_host(state, scratch=self._folder)}
        contents |= {"config": self._config, "info": self._run.info}
        if not ranks.leads():
            save_tensors(own, "checkpoint", contents)
        ranks.wait_for_all()
        if ranks.leads():
            save_tensors(own, "checkpoint", contents)
            self._remove_old(step)

    def _remove_old(self, step: int) -> None:
        """Also what a killed process left half written. Other ranks may be ahead of `step`."""
        for old in checkpoint_files(self._run.path)[self._options.keep :]:
            old.unlink(missing_ok=True)
        kept = {path.stem for path in checkpoint_files(self._run.path)}
        for path in (*self._folder.glob("*.rank*"), *self._folder.glob(".*.partial")):
            stem = path.name.lstrip(".").partition(".")[0]
            if stem.isdecimal() and int(stem) < step and stem not in kept:
                path.unlink(missing_ok=True)


def _check_shared(run: RunFolder) -> None:
    """Parts that go to a node's own disk make no checkpoint, and only a resume would show it."""

    def leave_mark() -> str:
        mark = run.path / f".shared-{uuid.uuid4().hex}"
        mark.touch()
        return mark.name

    mark = run.path / ranks.from_leader(leave_mark)
    try:
        for folder in reversed(mark.parents):  # opening it ends NFS's memory of a missing name
            with suppress(OSError):
                os.scandir(folder).close()
        own = f"Rank {ranks.number()} on {socket.gethostname()} sees another {run.path}"
        apart = ranks.pooled([] if os.access(mark, os.F_OK) else [own])
    finally:
        if ranks.leads():
            mark.unlink(missing_ok=True)
    if apart:
        raise BadInput(
            f"{apart[0]} than rank 0 does, or none, so the run could not be resumed. "
            "Put dir on a file system that all nodes share, under the same path."
        )


def _own_part(path: Path) -> Path:
    return path if ranks.leads() else path.with_suffix(f".rank{ranks.number()}")
