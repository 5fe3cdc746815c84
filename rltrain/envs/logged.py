"""`env.log_keys`: from the info of an episode's steps to its columns in `episodes.csv`."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.data.episodes import FIELDS, SUCCESS_KEYS, is_success
from rltrain.envs.vector import columns
from rltrain.envs.vector.columns import as_cost
from rltrain.envs.vector.interface import StepResult
from rltrain.spaces.observations import without_tensors

LEFT = "@left"  # among the columns of an agent that has ended: larger if it stayed longer
CUT = "@cut"  # in the last info of an episode that an evaluation's cap has ended
_TOTALS = ("sum", "mean", "max")
_LONGEST_TEXT = 10_000  # Python's csv module refuses to read much longer fields


def split_key(key: str) -> tuple[str, str | None]:
    """From `rewards.speed:sum` to the name and the kind of total. The last value has none."""
    name, _, total = key.rpartition(":")
    return (name, total) if name and total in _TOTALS else (key, None)


def is_column_of(column: str, key: str) -> bool:
    """Whether `key` makes this column. One that names a dict makes a column for each value."""
    (own, own_total), (name, total) = split_key(column), split_key(key)
    return own_total == total and _is_under(own, name)


def _is_under(dotted: str, name: str) -> bool:
    return f"{dotted}.".startswith(f"{name}.")


def entries(info: Mapping[Any, Any], name: str) -> Iterator[tuple[str, Any]]:
    """The value with this dotted name. A dict gives each of its values, under a longer name."""
    for key, value in info.items():
        own = str(key)
        if not isinstance(value, Mapping):
            if name in ("", own):
                yield own, value
        elif name in ("", own) or name.startswith(f"{own}."):
            inner = entries(value, name[len(own) + 1 :])
            yield from ((f"{own}.{rest}", each) for rest, each in inner)


class InfoLog:
    """Keeps the totals of the episodes of `count` envs. A total skips steps without a number."""

    def __init__(self, keys: Sequence[str], count: int) -> None:
        self._keys, self._count = list(map(split_key, keys)), count
        self.totalled = list(dict.fromkeys(name for name, total in self._keys if total))
        self.totals: dict[str, np.ndarray] = {}  # by name: the steps, sum and maximum of each env

    def to_total(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """The values in one env's info that a total is wanted of."""
        return dict(entry for name in self.totalled for entry in entries(info, name))

    def add(self, name: str, values: Any) -> None:
        """Count one step. `values` has a number for each env, or NaN where it gave none."""
        if name not in self.totals:
            self.totals[name] = np.tile([[0.0], [0.0], [-np.inf]], self._count)
        steps, total, most = self.totals[name]
        given = ~np.isnan(values)
        steps += given
        total += np.where(given, values, 0.0)
        np.fmax(most, values, out=most)

    def finish(self, env: int, last_info: Mapping[str, Any]) -> dict[str, Any]:
        """The columns of the episode of `env`, whose totals start again."""
        fields: dict[str, Any] = {}
        for name, kind in self._keys:
            if kind is None:
                fields |= {own: _plain(value) for own, value in entries(last_info, name)}
                continue
            for own, totals in self.totals.items():
                steps, total, most = totals[:, env].tolist()
                if steps and _is_under(own, name):
                    by_kind = {"sum": total, "mean": total / steps, "max": most}
                    fields[f"{own}:{kind}"] = by_kind[kind]
        self.clear(env)
        return fields

    def clear(self, env: int | slice = slice(None)) -> None:
        for totals in self.totals.values():
            totals[:2, env], totals[2, env] = 0.0, -np.inf


class LoggedInfo(gym.Wrapper):
    """Puts the columns of a single env's episode in its last info."""

    def __init__(self, env: gym.Env, keys: Sequence[str], length_cap: int | None = None) -> None:
        """It ends an episode at any `length_cap` itself, so that this has its columns too."""
        super().__init__(env)
        self.log, self._length_cap, self._age = InfoLog(keys, 1), length_cap, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.log.clear()
        self._age = 0
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if not (isinstance(result, tuple | list) and isinstance(result[-1], Mapping)):
            return result  # the vector says what is wrong with it
        info, self._age = result[-1], self._age + 1
        if self._age == self._length_cap and not (result[2] or result[3]):
            result, info = (*result[:3], True, info), {**info, CUT: True}
        for name, value in self.log.to_total(info).items():
            if (number := as_cost(value)) is not None:
                self.log.add(name, number)
        if result[2] or result[3]:
            return *result[:-1], {**info, FIELDS: self.log.finish(0, info)}
        return result


class AgentLog:
    """Keeps the columns of each agent of one game, which follow from that agent's own infos."""

    def __init__(self, keys: Sequence[str], agents: int) -> None:
        self._names = [name for name, total in map(split_key, keys) if total is None]
        self._log = InfoLog(keys, agents)
        self._latest: list[dict[str, Any]] = [{} for _ in range(agents)]

    def hear(self, agent: int, info: Mapping[str, Any]) -> None:
        if not info:  # as in most steps of most games
            self._latest[agent] = {}
            return
        latest = {own: _plain(x) for name in self._names for own, x in entries(info, name)}
        if flags := [info[key] for key in SUCCESS_KEYS if key in info]:
            latest["success"] = int(is_success(flags[0]))
        self._latest[agent] = latest
        for name, value in self._log.to_total(info).items():
            if (number := as_cost(value)) is not None:
                self._log.add(name, np.where(np.arange(len(self._latest)) == agent, number, np.nan))

    def leave(self, agents: Sequence[int]) -> None:
        """Note that these have ended, together and after all that ended before."""
        turn = 1 + max(own.get(LEFT, 0) for own in self._latest)
        for agent in agents:
            self._latest[agent][LEFT] = turn

    def finish(self) -> list[dict[str, Any]]:
        """The columns of each agent."""
        return [own | self._log.finish(agent, {}) for agent, own in enumerate(self._latest)]

    def clear(self) -> None:
        self._log.clear()
        self._latest = [{} for _ in self._latest]

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self._log.totals, "latest": self._latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._log.totals, self._latest = copy.deepcopy((state["totals"], state["latest"]))


def _plain(value: Any) -> int | float | str:
    value = without_tensors(value) if hasattr(type(value), "requires_grad") else value
    array = np.asarray(value) if isinstance(value, int | float | np.generic | np.ndarray) else None
    if array is None or array.size != 1 or array.dtype.kind not in "biuf":
        return str(value)[:_LONGEST_TEXT]
    return float(array.item()) if array.dtype.kind == "f" else int(array.item())


class BatchLog(InfoLog):
    """Reads the info of all envs at once."""

    def read(self, info: Mapping[str, Any], result: StepResult) -> None:
        """Count a step, and put the columns of each episode that ended in its last info."""
        if not self._keys:
            return
        now = columns.numbers(info, self._count) if self.totalled else {}
        found = {own: x for name in self.totalled for own, x in now.items() if _is_under(own, name)}
        for env, last in result.last_infos.items():  # `info` may be of its next episode already
            for values in found.values():
                values[env] = np.nan
            for name, value in self.to_total(last).items():
                number = as_cost(value)
                values = found.setdefault(name, np.full(self._count, np.nan))
                values[env] = np.nan if number is None else number
        for name, values in found.items():
            absent = False if result.present is None else ~result.present
            self.add(name, np.where(absent, np.nan, values))
        for env, last in result.last_infos.items():
            last[FIELDS] = self.finish(env, last)
