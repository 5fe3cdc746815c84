"""Where a run's metrics go beside its own files: what a tracker is told, and has to offer."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class TrackedRun:
    """What a tracker's constructor gets as `run`."""

    id: str  # 16 hex digits, which every resume keeps
    name: str
    project: str | None
    group: str | None  # the name of its sweep's folder
    tags: list[str]
    config: dict[str, Any]  # as in config.yaml, but without secrets
    folder: Path
    step: int  # the tracker has been sent the rows up to here, and will get the later ones


class Tracker(Protocol):
    """Gets each row of `metrics.csv`. Those in `log.to` may also have:

    - `flush()`, called after each batch of rows
    - `add_video(step, path)` and `add_policy(path)`
    - `close(status)`, with `finished`, `stopped` or `failed`
    - `last_step`, if it may hold fewer rows than it was sent: it gets the later ones again
    - `location`, which tells the user where to look
    """

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Take the values of one step, by name. A resume may bring a step again."""
