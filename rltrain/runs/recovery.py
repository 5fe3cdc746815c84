"""What a run's checkpoints know of its `run.json` and `config.yaml`, should those be damaged."""

from pathlib import Path
from types import NoneType
from typing import Any

from rltrain.runtime.storage import DamagedFile, load_tensors

_FIELDS: dict[str, Any] = {
    "status": str,
    "step": int,
    "final_evaluation": dict | NoneType,
    "best_evaluation": dict | NoneType,
    "resolved": dict,
    "env_files": list,
    "resumes": list,
}
_CHOICES = {"training": str, "inference": str, "threads": int, "workers": int, "ranks": int}


def checkpoint_files(folder: Path) -> list[Path]:
    """The checkpoints of the run in `folder`, newest first."""
    files = folder.glob(f"checkpoints/{'[0-9]' * 12}*.pt")
    return sorted((path for path in files if path.stem.isdecimal()), reverse=True)


def load_if_whole(path: Path) -> dict[str, Any] | None:
    """The contents of a checkpoint, or None if it is damaged or gone."""
    try:
        return load_tensors(path, "checkpoint") if path.exists() else None
    except DamagedFile:
        return None


def newest_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The contents of the newest checkpoint that is whole."""
    return next(filter(None, map(load_if_whole, checkpoint_files(folder))), None)


def check_info(info: dict[str, Any], path: Path) -> None:
    """Raise `DamagedFile` unless the contents of a `run.json` have all that a resume reads."""
    wrong = [name for name, kind in _FIELDS.items() if not isinstance(info.get(name, ...), kind)]
    if not wrong:
        choices = info["resolved"]
        wrong += [key for key, kind in _CHOICES.items() if not isinstance(choices.get(key), kind)]
        if not all(map(_names_a_file, info["env_files"])):
            wrong.append("env_files")
        if info["status"] == "finished" and not isinstance(info.get("seconds"), int | float):
            wrong.append("seconds")
    if wrong:
        raise DamagedFile(f"{path} is damaged: it has no valid {wrong[0]}")


def info_in_checkpoint(folder: Path) -> dict[str, Any] | None:
    """`run.json` as it was at the newest whole checkpoint, or None without one."""
    if (contents := newest_checkpoint(folder)) is None:
        return None
    from rltrain.runs.migrations import info_in  # waits for torch

    return info_in(contents, folder) | {"status": "running", "step": contents["step"]}


def _names_a_file(entry: object) -> bool:
    fields = entry if isinstance(entry, dict) else {}
    return all(isinstance(fields.get(name), str) for name in ("path", "sha256"))
