"""Scores of episodes, always in the env's own units."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Episode = dict[str, Any]  # a row of episodes.csv
Totals = dict[str, tuple[float, int]]  # the sum and the count behind each of some metrics

COLUMNS = ("step", "env", "task", "return", "length", "discounted_return", "discounted_cost")

FIELDS = "@fields"  # in an episode's last info: further columns, or truer values of ours
SCALE = "@scale"  # there too: a factor for its sums
SUCCESS_KEYS = ("is_success", "success")
_FEWEST_IN_BULK, _MOST_IN_BULK = 4, 64  # steps, and envs; else a step at a time is faster


@dataclass(frozen=True)
class Constraint:
    """A limit on an episode's expected cost."""

    limit: float
    gamma: float | None  # with one, the discounted cost counts

    @property
    def field(self) -> str:
        """The field of an episode that the limit applies to."""
        return "cost" if self.gamma is None else "discounted_cost"

    def cost_of(self, episode: Episode) -> float:
        """The episode's cost, as the limit counts it."""
        return episode.get(self.field, 0.0)

    def excess(self, scores: Mapping[str, Any]) -> float:
        """How far an evaluation's mean cost is over the limit, or 0."""
        return max(scores.get(f"{self.field}_mean", 0.0) - self.limit, 0.0)


class ManyEnds(NamedTuple):
    """The episodes that end in one step of envs which are too many to list each episode."""

    ended: np.ndarray  # a flag for each env, like the next two
    is_listed: np.ndarray  # these are finished one by one afterwards
    success: np.ndarray | None


class EpisodeTally:
    """Sums up the episode that each env is in."""

    def __init__(self, envs: int, tasks: int, gamma: float = 1.0) -> None:
        self._tasks = tasks
        self._gamma = np.array(gamma, float)  # NumPy would convert a Python number at each step
        self._steps, self._began = 0, np.zeros(envs, np.int64)  # an absent step moves the beginning
        self._discount = np.ones(envs)
        self._sums = {"return": np.zeros(envs), "discounted_return": np.zeros(envs)}

    def add(
        self, reward: np.ndarray, cost: np.ndarray | None, present: np.ndarray | None = None
    ) -> None:
        """Count one step of each env, or only of those that are `present`."""
        sums = self._sums
        if present is not None:
            reward = np.where(present, reward, 0.0)
            cost = None if cost is None else np.where(present, cost, 0.0)
            self._began += ~present
        # Not in place, which for one env takes twice as long.
        sums["return"] = sums["return"] + reward
        sums["discounted_return"] = sums["discounted_return"] + self._discount * reward
        if cost is not None:
            sums["cost"] = sums.get("cost", 0.0) + cost
            sums["discounted_cost"] = sums.get("discounted_cost", 0.0) + self._discount * cost
        self._steps += 1
        self._discount = self._discount * (self._gamma if present is None else self._gamma**present)

    def add_steps(
        self, rewards: np.ndarray, costs: np.ndarray | None, present: np.ndarray | None = None
    ) -> None:
        """Count several steps, `[steps, envs]`, exactly as `add` would."""
        if (
            present is not None
            or len(rewards) < _FEWEST_IN_BULK
            or rewards.shape[1] > _MOST_IN_BULK
        ):
            for t in range(len(rewards)):
                self.add(rewards[t], *(None if x is None else x[t] for x in (costs, present)))
            return
        factors = np.full((len(rewards) + 1, len(self._discount)), self._gamma)
        factors[0] = self._discount
        discounts = np.multiply.accumulate(factors)
        for name, values in (("return", rewards), ("cost", costs)):
            if values is not None:
                self._add_in_order(name, values)
                self._add_in_order(f"discounted_{name}", discounts[:-1] * values)
        self._steps += len(rewards)
        self._discount = discounts[-1]

    def finish(self, env: int, last_info: Mapping[str, Any]) -> Episode:
        """The episode of `env`, whose tally starts again."""
        length = self._steps - int(self._began[env])
        episode: Episode = {"env": env, "return": 0.0, "length": length}
        if self._tasks > 1:
            episode["task"] = env % self._tasks
        for name, sums in self._sums.items():
            episode[name], sums[env] = float(sums[env]) * last_info.get(SCALE, 1.0), 0.0
        self._began[env], self._discount[env] = self._steps, 1.0
        for key in SUCCESS_KEYS:
            if key in last_info:
                episode.setdefault("success", int(is_success(last_info[key])))
        for name, value in last_info.get(FIELDS, {}).items():
            if name in COLUMNS or name not in episode:
                episode[name] = value
        return episode

    def finish_many(self, ends: ManyEnds) -> Totals:
        """The totals of all those episodes. The tallies of the unlisted ones start again."""
        scored = ends.ended & ~np.isnan(self._sums["return"])
        columns: dict[str, np.ndarray] = {"length": self._steps - self._began}
        columns |= {name: self._sums[name] for name in ("return", "discounted_return")}
        if ends.success is not None:
            columns["success"] = ends.success
        count = int(scored.sum())
        totals = {f"episode/{name}": (float(x[scored].sum()), count) for name, x in columns.items()}
        self.restart(ends.ended & ~ends.is_listed)
        return totals

    def restart(self, envs: np.ndarray | slice = slice(None)) -> None:
        for sums in self._sums.values():
            sums[envs] = 0.0
        self._began[envs], self._discount[envs] = self._steps, 1.0

    def disown(self) -> None:
        """Give the episodes under way a return of NaN, by which they count in no score."""
        self._sums["return"][:] = np.nan

    def state_dict(self) -> dict[str, Any]:
        sums = {name: values.tolist() for name, values in self._sums.items()}
        lengths = (self._steps - self._began).tolist()
        return {"length": lengths, "discount": self._discount.tolist(), "sums": sums}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._began[:] = self._steps - np.array(state["length"])
        self._discount[:] = state["discount"]
        self._sums = {name: np.array(values) for name, values in state["sums"].items()}

    def _add_in_order(self, name: str, rows: np.ndarray) -> None:
        """NumPy's `sum` may round differently."""
        total = self._sums[name] if name in self._sums else np.zeros_like(rows[0])
        self._sums[name] = np.add.accumulate(np.concatenate([total[None], rows]))[-1]


def add_totals(totals: Totals, more: Totals) -> None:
    for name, (total, count) in more.items():
        before = totals.get(name, (0.0, 0))
        totals[name] = before[0] + total, before[1] + count


def is_success(value: Any) -> bool:
    """Whether a success flag, or every entry of an array of them, is true."""
    return bool(np.asarray(value, bool).all())


def means(episodes: Iterable[Episode]) -> dict[str, float]:
    """The mean of each numeric field, over the episodes that have it."""
    episodes = list(episodes)
    columns: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.items():
            if name not in ("step", "env", "task") and not isinstance(value, str):
                columns.setdefault(name, []).append(value)
    # An env may report these only when they happen.
    counted_always = ("success", "cost", "discounted_cost")
    return {
        name: sum(values) / len(episodes if name in counted_always else values)
        for name, values in columns.items()
    }
