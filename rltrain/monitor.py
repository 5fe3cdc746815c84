"""Turns what happens in the loop into metrics, records and progress."""

import math
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from rltrain.data.episodes import Episode, means
from rltrain.errors import RunFailure
from rltrain.runs.records import Records
from rltrain.runs.terminal import Terminal, format_scores

_WINDOW = 100  # episodes


class Monitor:
    def __init__(self, records: Records, terminal: Terminal, log_keys: Sequence[str]) -> None:
        self._records, self._terminal, self._log_keys = records, terminal, log_keys
        self._recent: deque[Episode] = deque(maxlen=_WINDOW)
        self._pending: dict[str, float] = {}  # evaluation metrics for the next log
        self.seconds = 0.0  # trained, over all of the run's processes
        self.logged_step = 0

    def start(self, step: int) -> None:
        self._records.open(step)
        self._ticked = time.perf_counter()
        self._start_interval(step)

    def add_round(self, step: int, episodes: list[Episode], seconds: Mapping[str, float]) -> None:
        self._tick()
        self._spent.update(seconds)
        self._recent.extend(episodes)
        self._records.episodes.append(episodes)
        if self._terminal.progress_is_due(step):
            self._terminal.show_progress(step, means(self._recent).get("return"))

    def add_evaluation(self, step: int, scores: dict[str, float]) -> None:
        self._records.evaluations.append([{"step": step, **scores}])
        self._terminal.say(f"Evaluation at step {step:,}: {format_scores(scores)}")
        for field, value in scores.items():
            if field != "episodes":
                self._pending[f"eval/{field.removesuffix('_mean').removesuffix('_rate')}"] = value

    def log(self, step: int, training: Mapping[str, float]) -> None:
        self._tick()
        metrics = {f"episode/{name}": value for name, value in means(self._recent).items()}
        metrics |= self._pending | self._speeds(step)
        metrics |= {f"train/{name}": value for name, value in training.items()}
        self._records.log(step, self.seconds, metrics)
        self._pending, self.logged_step = {}, step
        self._start_interval(step)
        self._notice_missing_keys()
        for name, value in training.items():
            if name.endswith("loss") and not math.isfinite(value):
                raise RunFailure(
                    f"Training diverged: train/{name} is {value} at step {step}. "
                    "Lower algo.lr, or turn on algo.normalize_obs and algo.normalize_reward."
                )

    def close(self) -> None:
        self._records.close()

    def state_dict(self) -> dict[str, Any]:
        self._records.flush()
        return {
            "seconds": self.seconds,
            "logged_step": self.logged_step,
            "recent": list(self._recent),
            "records": self._records.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.logged_step = state["seconds"], state["logged_step"]
        self._recent = deque(state["recent"], _WINDOW)
        self._records.load_state_dict(state["records"])

    def _tick(self) -> None:
        before, self._ticked = self._ticked, time.perf_counter()
        self.seconds += self._ticked - before

    def _start_interval(self, step: int) -> None:
        self._interval_step, self._interval_seconds = step, self.seconds
        self._spent: Counter[str] = Counter()

    def _speeds(self, step: int) -> dict[str, float]:
        if step == self._interval_step:
            return {}
        elapsed = self.seconds - self._interval_seconds
        shares = {f"speed/{part}_share": spent / elapsed for part, spent in self._spent.items()}
        return {"speed/steps_per_second": (step - self._interval_step) / elapsed, **shares}

    def _notice_missing_keys(self) -> None:
        for key in self._log_keys:
            if self._recent and not any(key in episode for episode in self._recent):
                self._terminal.notify(f"env.log_keys: no recent episode ended with info[{key!r}].")
