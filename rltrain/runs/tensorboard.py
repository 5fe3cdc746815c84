"""A run's TensorBoard files: its scalars, and its row in the HParams tab."""

# mypy: disable-error-code="import-untyped"

import os
import re
import shutil
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rltrain.config.secrets import hidden
from rltrain.runs.settings import learning_settings, spelled

_PREFIX = "events.out.tfevents."
# TensorBoard keeps the first settings that it reads. So they have a file of their own, which
# sorts first, and which a resume replaces.
_HPARAMS_FILE = "events.out.tfevents.0000000000.hparams"


class EventFile:
    """TensorBoard's `Tracker`. It stays open, so unlike torch's it follows a folder that moves."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """TensorBoard drops what earlier files hold from `first_step` on."""
        folder.mkdir(exist_ok=True)
        # Files are read in the order of their names, and another node's clock may be ahead.
        taken = (re.match(rf"{_PREFIX}(\d+)", path.name) for path in folder.iterdir())
        second = max([int(time.time()), *(int(match[1]) + 1 for match in taken if match)])
        self._name = f"{_PREFIX}{second:010d}.{socket.gethostname()}.{os.getpid()}"
        self._file = (folder / self._name).open("w+b")
        self._write(Event(file_version="brain.Event:2"))
        # TensorBoard ignores a run's first marker of this kind, so a new run writes one too.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Write the values of one step, by tag. TensorBoard has a time of its own."""
        scalars = {tag: value for tag, value in metrics.items() if tag != "time"}
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def restore_in(self, folder: Path) -> None:
        """Write the file again if `folder` lacks it, as after it was deleted."""
        if not (folder / self._name).exists():
            folder.mkdir(exist_ok=True)
            new = (folder / self._name).open("w+b")
            with self._file as old:
                old.seek(0)
                shutil.copyfileobj(old, new)
            self._file = new
            new.flush()

    def close(self) -> None:
        self._file.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self._file).write(event.SerializeToString())
        self._file.flush()


def write_hparams(folder: Path, config: Mapping[str, Any]) -> None:
    """The tab adds the last value of each scalar, `final/return` among them, by itself."""
    config = hidden(config)
    settings = learning_settings(config) | {"seed": config["seed"], "label": config["label"]}
    columns: dict[str, Any] = {}
    for key, value in settings.items():
        parts = value if isinstance(value, Mapping) else {"": value}  # a schedule's are numbers
        for part, item in parts.items():
            if item is not None:
                columns[f"{key}.{part}" if part else key] = _cell(item)
    # With no trial id, the row is named after the run, and two runs never share one.
    event = Event(wall_time=time.time(), summary=hparams_pb(columns, trial_id=""))
    (folder / "tensorboard").mkdir(exist_ok=True)
    with (folder / "tensorboard" / _HPARAMS_FILE).open("wb") as file:
        RecordWriter(file).write(event.SerializeToString())


def _cell(value: Any) -> float | str:
    """True and false are text, because they share columns with `auto`."""
    if type(value) in (int, float):
        return value
    return spelled(value).encode(errors="backslashreplace").decode()
