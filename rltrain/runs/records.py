"""A run's CSV files and TensorBoard events."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from rltrain.runs.tables import Table


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._metrics = Table(folder / "metrics.csv", ["step", "time"])
        self._episodes = Table(folder / "episodes.csv", ["step", "env", "return", "length"])
        evaluation = ["step", "episodes", "return_mean", "return_std", "length_mean"]
        self._evaluations = Table(folder / "eval.csv", evaluation)
        self._tables = {t.path.name: t for t in (self._metrics, self._episodes, self._evaluations)}

    def open(self, step: int) -> None:
        """Start writing after `step`, dropping whatever the files hold beyond the loaded state."""
        for table in self._tables.values():
            table.rewind(table.length)
        folder = self._folder / "tensorboard"
        # Event files are read in the order of their names, which hold the time in whole seconds.
        if any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(1 - time.time() % 1)
        # TensorBoard ignores a run's first purge marker, so a new run writes one too.
        self._events = SummaryWriter(str(folder), purge_step=step and step + 1, flush_secs=10)

    def log(self, step: int, seconds: float, metrics: Mapping[str, float]) -> None:
        self._metrics.append([{"step": step, "time": round(seconds, 3), **metrics}])
        for tag, value in metrics.items():
            self._events.add_scalar(tag, value, step)

    def add_episodes(self, episodes: list[dict[str, Any]]) -> None:
        self._episodes.append(episodes)

    def add_evaluation(self, row: dict[str, Any]) -> None:
        self._evaluations.append([row])

    def flush(self) -> None:
        self._events.flush()

    def close(self) -> None:
        self._events.close()

    def state_dict(self) -> dict[str, Any]:
        return {name: table.length for name, table in self._tables.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, table in self._tables.items():
            table.length = state[name]


class NoRecords(Records):
    """For a rank that does not lead."""

    def __init__(self) -> None:
        self._tables = {}

    def _ignore(self, *arguments: Any, **named: Any) -> None:
        pass

    open = log = add_episodes = add_evaluation = flush = close = _ignore
