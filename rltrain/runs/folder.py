"""The run folder: claiming it, and its `run.json` and `config.yaml`."""

import errno
import itertools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from rltrain.config.references import literal
from rltrain.errors import BadInput, RunFailure
from rltrain.runs import recovery
from rltrain.runtime import storage
from rltrain.runtime.storage import DamagedFile
from rltrain.system.folder_handle import FolderHandle
from rltrain.system.locks import Lock

_OUR_FILES = (
    *("config.yaml", "metrics.csv", "episodes.csv", "eval.csv", "train.log", "curve.png"),
    *("last.pt", "best.pt", "checkpoints", "tensorboard", "trackers.json"),
)
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
_PAUSES = (0.01, 0.1, 1.0)  # between the tries of a write, while a folder is being deleted
LOCK_FILE = ".lock"


class RunFolder:
    """The folder of one run. While it is claimed, `path` follows it if it is moved.

    So a writer reads `path` anew each time, inside `write`.
    """

    def __init__(self, path: Path, read_only: bool = False) -> None:
        """With `read_only`, which is for the ranks that do not lead, `write` does nothing."""
        self._read_only = read_only
        self.shown = path  # as the user wrote it
        self.path = path.absolute()  # an env may change the working directory
        self.info: dict[str, Any] | None = None  # run.json, once its claimant has written it
        self.on_move: Callable[[str], None] = lambda _: None  # gets a notice for the user
        self._claim: Claim | None = None

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def _info_file(self) -> Path:
        return self.path / "run.json"

    def holds_run(self) -> bool:
        """Whether a run has started here."""
        try:
            return self._info_file.exists() or bool(recovery.checkpoint_files(self.path))
        except OSError as error:
            raise BadInput(f"Cannot use the folder {self.shown}: {error.strerror}.") from None

    def check_free(self, resume: bool) -> None:
        """Raise `BadInput` if training here would overwrite something."""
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
        with storage.refusing_a_taken_folder(self.shown, "training"):
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim = Claim(self.path)
        try:
            self.check_free(resume)
            yield
        finally:
            unused = not self.holds_run()
            self._claim.release(remove_file=unused)
            self._claim = self.info = None
            with suppress(OSError):
                for path in created if unused else ():
                    path.rmdir()

    def is_claimed(self) -> bool:
        """Whether a live process holds the folder; True if there is no telling. Writes nothing."""
        return Lock(self.path / LOCK_FILE).is_held()

    def locate(self) -> Path:
        """Where the claimed folder is now. If it has been deleted, it is made again."""
        if self._claim and not self._claim.is_in_place():
            if self._claim.follow():
                notice = f"{self.shown} was moved. The run goes on in {self._claim.path}."
            else:
                self._claim = self._claim.renewed()
                notice = f"{self.shown} is gone. The run is saved again in {self._claim.path}."
            if self.path != self._claim.path:
                self.shown = self.path = self._claim.path
            self.on_move(notice)
        return self.path

    def write(self, action: Callable[[], object]) -> None:
        """Do `action`, which writes to the folder. It is repeated if the folder vanishes in it."""
        pauses = iter(_PAUSES)
        while not self._read_only:
            try:
                self.locate()
                action()
                return
            except OSError as error:
                if error.errno not in _VANISHED or not (pause := next(pauses, None)):
                    raise
                time.sleep(pause)

    def read_info_file(self) -> dict[str, Any]:
        return storage.load_json(self._info_file, "run")

    def read_info(self) -> dict[str, Any]:
        """The run's `run.json`. If that is damaged or gone, what its checkpoint knows of it."""
        if self.info:
            return self.info
        if not (damage := self.damage_of_info()):
            return self.read_info_file()
        if copy := recovery.info_in_checkpoint(self.path):
            return copy
        raise DamagedFile(
            f"{damage}, and there is no whole checkpoint to go by. "
            "Restore it, or start a new run in another dir."
        )

    def damage_of_info(self) -> str | None:
        """Why `run.json` cannot be used, if it cannot. A newer version's raises `BadInput`."""
        try:
            recovery.check_info(self.read_info_file(), self._info_file)
        except DamagedFile as error:
            return str(error).removesuffix(".")
        except OSError as error:
            return f"{self._info_file} cannot be read: {error.strerror}"
        return None

    def update_info(self, **fields: Any) -> None:
        """Change these fields of `run.json`. A damaged file is kept as `run.damaged.json`."""
        if self._read_only:
            return
        self.locate()
        info = self.info or {}
        if not self.info and self.holds_run():
            info = self.read_info()
            if self.damage_of_info():
                with suppress(OSError):
                    storage.keep_a_copy(self._info_file, "damaged")
        fields = storage.stamp("run") | fields
        self.write(lambda: storage.save_json(self._info_file, info | fields))
        self.info = storage.as_stored_in_json(info | fields) if self._claim else None

    def write_config(self, values: dict[str, Any]) -> None:
        self.write(lambda: storage.write_text(self.config_file, config_text(values)))


def config_text(values: dict[str, Any]) -> str:
    """A config as `config.yaml` holds it."""
    return yaml.dump(literal(values), Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True)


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


class _ConfigDumper(yaml.SafeDumper):
    """Writes text so that it is read back as the same text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        looks_like_number = re.fullmatch(r"[-+]?[\d_.]+[eE][-+]?\d+", text)
        style = "'" if looks_like_number else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_ConfigDumper.add_representer(str, _ConfigDumper.represent_text)


class Claim:
    """Locks the folder at `path`, or raises `filelock.Timeout`."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock(path / LOCK_FILE)
        self._handle = FolderHandle(path)
        try:
            self._lock.acquire()
        except BaseException:
            self._handle.close()
            raise

    def is_in_place(self) -> bool:
        """Whether `path` still leads to the folder."""
        return self._handle.is_at(self.path)

    def follow(self) -> bool:
        """Point `path` at the folder that was moved. False if it is nowhere to be found."""
        found = self._handle.find()
        self.path = found or self.path
        return found is not None

    def renewed(self) -> "Claim":
        """The claim on a new folder in place of this lost one, or beside it if another is there."""
        for attempt in itertools.count():
            ending = {0: "", 1: "-recovered"}.get(attempt, f"-recovered-{attempt}")
            path = self.path.with_name(self.path.name + ending)
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not (isinstance(error, FileExistsError) and error.filename == str(path)):
                    raise RunFailure(
                        f"The run's folder {self.path} is gone, and cannot be made again: "
                        f"{error.strerror}. If it comes back, resume the run."
                    ) from None
        claim = Claim(path)
        self.release()
        return claim

    def release(self, remove_file: bool = False) -> None:
        self._lock.release(remove_file and self.is_in_place())
        self._handle.close()
