"""The pool's past selves as policy files in the run's folder, for `rltrain match`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks
from rltrain.runtime.storage import save_tensors

SNAPSHOTS = "snapshots"


def mirror_pool(
    folder: RunFolder, policy_file: Callable[[int], dict[str, Any]], steps: list[int]
) -> None:
    """Write the newest of `steps` with the current weights, and remove the dropped ones."""

    def path(step: int) -> Path:
        return folder.path / SNAPSHOTS / f"{step:012d}.pt"

    def write() -> None:
        path(0).parent.mkdir(exist_ok=True)
        save_tensors(path(steps[-1]), "policy", policy_file(steps[-1]))
        for file in set(path(0).parent.glob("[0-9]" * 12 + ".pt")) - set(map(path, steps)):
            file.unlink()

    if ranks.leads():
        folder.write(write)
