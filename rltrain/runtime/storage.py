"""Files that appear whole or not at all, and versioned tensor files that load safely."""

import itertools
import json
import os
import pickle
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import Timeout

import rltrain
from rltrain.config.secrets import HIDDEN, hidden
from rltrain.errors import NO_ROOM, BadInput
from rltrain.system.failures import remembered
from rltrain.system.files import OPEN_FILES_ARE_LOCKED, when_free

# Raise a version when its format changes, and keep reading the old one (docs/formats.md).
FORMAT_VERSIONS = {
    "run": 2,
    "checkpoint": 6,
    "policy": 4,
    "sweep": 1,
    "export": 3,
    "evaluation": 1,
    "trackers": 2,
}
_DAMAGE = zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, RuntimeError, EOFError, ValueError


class DamagedFile(BadInput):
    """The file is cut short, corrupted or not ours."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is complete and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        when_free(path, lambda: partial.replace(path))
    except (OSError, RuntimeError) as error:  # torch hides a failed write behind its own error
        cause = error if isinstance(error, OSError) else error.__context__
        if not (isinstance(cause, OSError) and cause.errno in NO_ROOM):
            raise
        raise OSError(cause.errno, cause.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def keep_a_copy(path: Path, word: str) -> Path:
    """Copy `a.csv` to `a.WORD.csv`, or to `a.WORD-2.csv` and so on if that name is taken."""
    endings = (f"-{count}" if count > 1 else "" for count in itertools.count(1))
    copies = (path.with_suffix(f".{word}{ending}{path.suffix}") for ending in endings)
    copy = next(copy for copy in copies if not os.path.lexists(copy))
    with replacing(copy) as new, when_free(path, lambda: path.open("rb")) as old:
        shutil.copyfileobj(old, new)
    return copy


@contextmanager
def refusing_a_taken_folder(shown: Path, activity: str) -> Iterator[None]:
    """Explains why the folder could not be made or locked."""
    try:
        yield
    except Timeout:
        raise BadInput(
            f"Another process is {activity} in {shown}. Stop it, or choose another dir."
        ) from None
    except OSError as error:
        raise BadInput(f"Cannot write to dir={shown}: {error.strerror}.") from None


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"rltrain-{kind}", "format_version": FORMAT_VERSIONS[kind]}


def check_stamp(contents: object, kind: str, path: Path) -> None:
    found = contents if isinstance(contents, dict) else {}
    if found.get("format") != f"rltrain-{kind}" or type(found.get("format_version")) is not int:
        raise DamagedFile(f"{path} is not an rltrain {kind} file.")
    if found["format_version"] > FORMAT_VERSIONS[kind]:
        raise BadInput(
            f"{path} has {kind} format {found['format_version']}, but rltrain "
            f"{rltrain.__version__} reads up to {FORMAT_VERSIONS[kind]}. Upgrade rltrain."
        )


def load_json(path: Path, kind: str) -> dict[str, Any]:
    try:
        contents = json.loads(when_free(path, lambda: path.read_text(encoding="utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged: {error}") from None
    check_stamp(contents, kind, path)
    return contents


def save_json(path: Path, contents: dict[str, Any]) -> None:
    write_text(path, json.dumps(contents, indent=2, ensure_ascii=False) + "\n")


def as_stored_in_json(contents: dict[str, Any]) -> dict[str, Any]:
    """What `load_json` would give back: tuples become lists, for example."""
    return json.loads(json.dumps(contents))


def save_tensors(path: Path, kind: str, contents: dict[str, Any]) -> None:
    """`contents` holds tensors and plain Python data only."""
    import torch  # reading a run's records should not wait for it

    if kind == "policy":  # people pass these on
        contents = hidden(contents, known=remembered(HIDDEN))  # an env may repeat a tracker's
    with replacing(path) as file:
        torch.save(stamp(kind) | contents, file)


def load_tensors(path: Path, kind: str) -> dict[str, Any]:
    import torch

    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch does not check the checksums that it writes
                raise zipfile.BadZipFile
        # Mapped, so that a replay is not held twice while it is loaded. A mapped file is open.
        contents = torch.load(
            path, map_location="cpu", weights_only=True, mmap=not OPEN_FILES_ARE_LOCKED
        )
    except _DAMAGE:
        raise DamagedFile(f"{path} is damaged, or is not an rltrain {kind} file.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    check_stamp(contents, kind, path)
    return contents
