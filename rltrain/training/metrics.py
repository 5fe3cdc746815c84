"""Turns what happens in the loop into metrics, logs and progress."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from rltrain.data.episodes import Episode, Totals, add_totals, means
from rltrain.data.rollout import Rollout
from rltrain.envs.logged import is_column_of, split_key
from rltrain.envs.restarts import Restarts
from rltrain.envs.spec import EnvOptions
from rltrain.runs.logs import Logs
from rltrain.runs.terminal import Terminal, format_scores

_WINDOW = 100  # episodes


class MetricsReporter:
    """Hears of each round and evaluation, and passes that on to the logs and the terminal."""

    def __init__(
        self, logs: Logs, terminal: Terminal, env: EnvOptions, restarts: Restarts | None = None
    ) -> None:
        self._restarts = restarts
        self.logs, self._terminal = logs, terminal
        self._log_keys, self._cost_key = env.log_keys, env.cost_key
        self._recent: deque[Episode] = deque(maxlen=_WINDOW)
        self._recent_by_task: dict[int, deque[Episode]] = {}
        self._totals: Totals = {}  # since the last log
        self._pending: dict[str, float] = {}  # evaluation metrics for the next log
        self._learning: tuple[int, dict[str, float]] = 0, {}  # the algorithm's, and their step
        self.seconds = 0.0  # trained, over all of the run's processes
        self.logged_step = 0
        self.listeners: list[Callable[[dict[str, float]], None]] = []  # get each log's row

    def start(self, step: int) -> None:
        """Open the logs, and start the clock."""
        self.logs.open(step, self.logged_step, self._terminal.notify)
        self._ticked = time.perf_counter()
        self._start_interval(step)

    def add_round(self, step: int, rollout: Rollout, seconds: Mapping[str, float]) -> None:
        """Log a round's episodes, and the `seconds` that each of its parts took."""
        self._tick()
        episodes = rollout.episodes
        add_totals(self._totals, rollout.totals)
        for part, spent in seconds.items():
            self._spent[part] += spent
        for episode in episodes:
            self._recent.append(episode)
            if "task" in episode:
                self._recent_by_task.setdefault(episode["task"], deque(maxlen=_WINDOW)).append(
                    episode
                )
        if episodes:
            self.logs.add_rows("episodes.csv", episodes)
        if self._terminal.progress_is_due(step):
            self._terminal.show_progress(step, means(self._recent).get("return"))

    def evaluating(self, final: bool) -> AbstractContextManager[Callable[[int, int], None]]:
        """Gives a function that shows how many of an evaluation's episodes have finished."""
        return self._terminal.evaluating("final evaluation" if final else "evaluation")

    def add_evaluation(self, step: int, scores: dict[str, Any]) -> None:
        """Log a periodic evaluation."""
        self._terminal.say(f"Evaluation at step {step:,}: {format_scores(scores)}")
        self.logs.add_rows("eval.csv", [{"step": step, **_flat(scores)}])
        if step:  # step 0 has no row of metrics
            self._pending |= _as_metrics("eval", scores)

    def add_rescoring(self, step: int, scores: dict[str, Any]) -> None:
        """Say what the best policy scores since the evaluation has changed."""
        self._terminal.say(f"best.pt, from step {step:,}, now has {format_scores(scores)}")

    def add_final_evaluation(self, scores: dict[str, Any]) -> None:
        """Log the final evaluation."""
        self._terminal.say(f"Final evaluation: {format_scores(scores)}")
        self._pending |= _as_metrics("final", scores)

    def hold_learning(self, step: int, take: Callable[[], dict[str, float]]) -> None:
        """Take the algorithm's metrics for the row at `step`, unless that has been done.

        They are saved from then on. After a resume, its schedules would show their first values.
        """
        if self._learning[0] != step:
            self._learning = step, take()

    def log(self, step: int) -> None:
        """Write a row of metrics, after `hold_learning`."""
        self._tick()
        training = self._learning[1]
        metrics = {f"episode/{name}": value for name, value in means(self._recent).items()}
        for task, recent in sorted(self._recent_by_task.items()):
            metrics |= {f"episode/task_{task}/{name}": x for name, x in means(recent).items()}
        for name, (total, count) in self._totals.items():
            if name == "episode/success":  # an env may report it only when it happens
                count = self._totals["episode/return"][1]
            # Few episodes would give a noisier mean than the window of those that are listed.
            if count >= _WINDOW or (count and name not in metrics):
                metrics[name] = total / count
        if self._restarts:
            metrics["episode/restarts"] = self._restarts.count
        metrics |= self._pending | self._speeds(step)
        metrics |= {f"train/{name}": value for name, value in training.items()}
        self.logs.add_metrics(step, self.seconds, metrics)
        self._terminal.log_learning(step, training)
        self._pending, self._totals, self.logged_step = {}, {}, step
        self._start_interval(step)
        self._notice_missing_keys()
        for listener in self.listeners:
            listener({"step": step, "time": self.seconds, **metrics})

    def recent_returns(self) -> list[float]:
        """The returns of the latest training episodes."""
        return [episode["return"] for episode in self._recent]

    def state_dict(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "logged_step": self.logged_step,
            "pending": self._pending,
            "totals": self._totals,
            "learning": self._learning,
            "recent": list(self._recent),
            "recent_by_task": {task: list(own) for task, own in self._recent_by_task.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.logged_step = state["seconds"], state["logged_step"]
        self._learning, self._totals = state["learning"], dict(state["totals"])
        self._pending, self._recent = state["pending"], deque(state["recent"], _WINDOW)
        self._recent_by_task = {
            k: deque(own, _WINDOW) for k, own in state["recent_by_task"].items()
        }

    def _tick(self) -> None:
        before, self._ticked = self._ticked, time.perf_counter()
        self.seconds += self._ticked - before

    def _start_interval(self, step: int) -> None:
        self._interval_step, self._interval_seconds = step, self.seconds
        self._spent: dict[str, float] = defaultdict(float)

    def _speeds(self, step: int) -> dict[str, float]:
        if step == self._interval_step:
            return {}
        elapsed = self.seconds - self._interval_seconds
        shares = {f"speed/{part}_share": spent / elapsed for part, spent in self._spent.items()}
        return {"speed/steps_per_second": (step - self._interval_step) / elapsed, **shares}

    def _notice_missing_keys(self) -> None:
        columns = set[str]().union(*self._recent)
        if columns and self._cost_key != "cost" and "cost" not in columns:
            self._terminal.notify(f"No recent episode has reported info[{self._cost_key!r}].")
        for key in self._log_keys if columns else ():
            if not any(is_column_of(column, key) for column in columns):
                name, total = split_key(key)
                place = "".join(f"[{part!r}]" for part in name.split("."))
                when = "as a number" if total else "at its last step"
                self._terminal.notify(f"No recent episode has reported info{place} {when}.")


def _flat(scores: dict[str, Any]) -> dict[str, float]:
    fields = {field: value for field, value in scores.items() if field != "tasks"}
    for task, own in enumerate(scores.get("tasks", [])):
        fields |= {f"task_{task}/{field}": value for field, value in own.items()}
    return fields


def _as_metrics(section: str, scores: dict[str, Any]) -> dict[str, float]:
    return {
        f"{section}/{field.removesuffix('_mean').removesuffix('_rate')}": value
        for field, value in _flat(scores).items()
        if not field.endswith("episodes")
    }
