"""The run folder: claiming it, and its `run.json` and `config.yaml`."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from rltrain.errors import BadInput
from rltrain.runtime.storage import load_json, refusing_a_taken_folder, save_json, stamp, write_text
from rltrain.system.locks import Lock

_OUR_FILES = (
    *("config.yaml", "metrics.csv", "episodes.csv", "eval.csv", "train.log", "curve.png"),
    *("last.pt", "best.pt", "checkpoints", "tensorboard"),
)
LOCK_FILE = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.shown = path  # as the user wrote it
        self.path = path.absolute()  # an env may change the working directory
        self.config_file = self.path / "config.yaml"
        self._info_file = self.path / "run.json"

    def holds_run(self) -> bool:
        try:
            return self._info_file.exists()
        except OSError as error:
            raise BadInput(f"Cannot use the folder {self.shown}: {error.strerror}.") from None

    def check_free(self, resume: bool) -> None:
        if self.holds_run():
            if not resume:
                raise BadInput(
                    f"{self.shown} already holds a run. "
                    "Add resume=auto to continue it, or choose another dir."
                )
        elif taken := [name for name in _OUR_FILES if (self.path / name).exists()]:
            raise BadInput(f"A run would overwrite {self.shown / taken[0]}. Choose another dir.")

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Hold the folder against other processes. If no run starts, nothing is left behind."""
        created = [path for path in (self.path, *self.path.parents) if not path.exists()]
        lock = Lock(self.path / LOCK_FILE)
        with refusing_a_taken_folder(self.shown, "training"):
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            self.check_free(resume)
            yield
        finally:
            unused = not self.holds_run()
            lock.release(remove_file=unused)
            with suppress(OSError):
                for path in created if unused else ():
                    path.rmdir()

    def is_claimed(self) -> bool:
        """Whether a live process holds the folder; True if there is no telling. Writes nothing."""
        return Lock(self.path / LOCK_FILE).is_held()

    def read_info(self) -> dict[str, Any]:
        return load_json(self._info_file, "run")

    def update_info(self, **fields: Any) -> None:
        info = (self.read_info() if self.holds_run() else stamp("run")) | fields
        save_json(self._info_file, info)

    def write_config(self, values: dict[str, Any]) -> None:
        write_text(self.config_file, config_text(values))


def config_text(values: dict[str, Any]) -> str:
    """A config as `config.yaml` holds it."""
    return yaml.dump(values, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True)


def new_folder_path(name: str) -> Path:
    """A free path under `runs/`. It is made at once, so that no other process picks it."""
    stem = f"{folder_name(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except OSError as error:
            if not (isinstance(error, FileExistsError) and path.exists()):
                raise BadInput(f"Cannot make {path}: {error.strerror}. Add dir=FOLDER.") from None
    return path


def remove_if_unused(new_path: Path) -> None:
    """Undo `new_folder_path`, unless something was written there."""
    with suppress(OSError):
        new_path.rmdir()
        new_path.parent.rmdir()


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=,+-]+", "_", text).strip("_")


def escaped(text: str) -> str:
    """So that Hydra finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


class _ConfigDumper(yaml.SafeDumper):
    """Writes text so that it is read back as the same text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        looks_like_number = re.fullmatch(r"[-+]?[\d_.]+[eE][-+]?\d+", text)
        style = "'" if looks_like_number else None
        return self.represent_scalar("tag:yaml.org,2002:str", escaped(text), style)


_ConfigDumper.add_representer(str, _ConfigDumper.represent_text)
