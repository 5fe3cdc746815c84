"""What a run ran on, for `run.json`."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

import rltrain
from rltrain.config.secrets import fingerprint, hidden_in_words, secrets_of
from rltrain.errors import Notify
from rltrain.system.resources import cpu_name

_PACKAGES = ("torch", "gymnasium", "numpy", "hydra-core", "ale-py", "mujoco", "box2d")


def process(
    command: Sequence[str], config: Mapping[str, Any], training: torch.device
) -> dict[str, Any]:
    """What this process was started with, when, and on what."""
    return {
        "command": shlex.join(["rltrain", *hidden_in_words(command, secrets_of(config))]),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions(),
        "hardware": hardware(training),
    }


def versions() -> dict[str, str]:
    found = {"rltrain": rltrain.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


def hardware(training: torch.device) -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "cpu": cpu_name(),
        "cores": psutil.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "gpu": torch.cuda.get_device_name(training) if training.type == "cuda" else None,
    }


def source_file(path: Path) -> dict[str, str | None]:
    try:
        git = ["git", "-C", str(path.parent), "rev-parse", "HEAD"]
        commit = subprocess.run(git, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        commit = None
    return {"path": str(path), "sha256": _digest(path), "git_commit": commit}


def notice_changes(files: list[Path], recorded: list[dict[str, str]], notify: Notify) -> None:
    """`recorded` holds the earlier results of `source_file` for `files`, which may have moved."""
    for path, earlier in zip(files, recorded, strict=False):
        if path.is_file() and _digest(path) != earlier["sha256"]:
            notify(f"{path} has changed since the run started.")


def notice_variables(info: Mapping[str, Any], notify: Notify) -> None:
    """`info` is the run.json of a run whose envs are about to be made again."""
    for name, earlier in info.get("variables", {}).items():
        if name in os.environ and fingerprint(os.environ[name]) != earlier:
            notify(f"The variable {name}, which the env reads, has changed since the run started.")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
