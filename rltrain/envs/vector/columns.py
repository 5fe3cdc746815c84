"""Reads what a vector env returns, in the shapes that people give it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from rltrain.data.episodes import SUCCESS_KEYS
from rltrain.spaces.observations import without_tensors

# The names under which libraries give the observations from before a reset.
FINAL_OBS = ("final_obs", "final_observation", "terminal_observation", "terminal_obs")


def mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`function` of each value in nested dicts and tuples, and of its counterparts in `others`."""
    if hasattr(first, "items"):
        return {k: mapped(function, x, *(other[k] for other in others)) for k, x in first.items()}
    if isinstance(first, tuple):
        return tuple(mapped(function, *values) for values in zip(first, *others, strict=True))
    return function(first, *others)


def copied(values: Any) -> Any:
    """Nested arrays or tensors that an env is about to overwrite."""
    return mapped(lambda x: x.clone() if hasattr(x, "clone") else copy.copy(x), values)


def with_rows(new: Any, old: Any, rows: Any) -> Any:
    """A copy of the nested batch `old`, with `new` where `rows` is true."""

    def pick(first: Any, rest: Any) -> Any:
        chosen = rows.reshape(-1, *[1] * (rest.ndim - 1))
        is_tensor = hasattr(rest, "where")
        return first.where(chosen, rest) if is_tensor else np.where(chosen, first, rest)

    return mapped(pick, new, old)


def final_obs(info: Mapping[str, Any]) -> Any:
    return next((info[name] for name in FINAL_OBS if info.get(name) is not None), None)


def successes(info: Mapping[str, Any], count: int) -> np.ndarray | None:
    """Each env's flag of success at a step that ends episodes, if there is such a column."""
    info = info.get("final_info", info)
    flags = [info[key] for key in SUCCESS_KEYS if isinstance(info, Mapping) and key in info]
    is_column = flags and _shape(flags[0]) == (count,)
    return np.asarray(without_tensors(flags[0]), bool) if is_column else None


def logged(info: Mapping[str, Any]) -> dict[str, float]:
    """The mean of each entry of `info["log"]` that is made of numbers."""
    if not isinstance(log := info.get("log"), Mapping):
        return {}
    means = {}
    for name, value in log.items():
        values = np.asarray(without_tensors(value))
        values = values[log[f"_{name}"]] if f"_{name}" in log else values
        if values.size and values.dtype.kind in "biuf" and not _is_a_mask(name, log):
            means[str(name)] = float(values.mean())
    return means


def last_infos(info: Mapping[str, Any], ended: list[int], count: int) -> dict[int, dict[str, Any]]:
    """A dict for each env whose episode has ended, from the info of all `count` envs."""
    if not ended:
        return {}
    info = info.get("final_info", info)
    if not isinstance(info, Mapping):  # a dict for each env
        return {env: dict(info[env] or {}) for env in ended}
    infos: dict[int, dict[str, Any]] = {env: {} for env in ended}
    for (*sections, key), rows, given in _columns(info, count):
        for env in ended:
            if given[env]:
                section = reduce(lambda own, name: own.setdefault(name, {}), sections, infos[env])
                section[key] = rows[env]
    return infos


def numbers(info: Mapping[str, Any], count: int) -> dict[str, np.ndarray]:
    """Each numeric column under its dotted name, with NaN for an env that gave none."""
    return {
        ".".join(map(str, path)): np.where(given, rows, np.nan)
        for path, rows, given in _columns(info, count)
        if all(np.isscalar(row) for row in rows[:1]) and np.asarray(rows).dtype.kind in "biuf"
    }


def _columns(info: Mapping[str, Any], count: int) -> Iterator[tuple[list[str], Any, Any]]:
    """The keys that lead to each column, its rows, and which envs gave one."""
    for key, value in info.items():
        if key in (*FINAL_OBS, "final_info") or _is_a_mask(key, info):
            continue
        if isinstance(value, Mapping):
            for path, rows, given in _columns(value, count):
                yield [key, *path], rows, given
        elif _shape(value) == (count,):
            given = info.get(f"_{key}")
            given = without_tensors(given) if _shape(given) == (count,) else [True] * count
            yield [key], without_tensors(value), given


def costs(values: Any, at_ends: Mapping[int, Any], count: int) -> np.ndarray | None:
    """Each env's cost, with those `at_ends` put in. None unless all of them are numbers."""
    values = without_tensors(values)
    if _shape(values) != (count,):
        return None
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        column, others = values.astype(float), at_ends
    else:  # Gymnasium gives None for an env that reports nothing
        given = {env: value for env, value in enumerate(values) if value is not None}
        column, others = np.zeros(count), given | dict(at_ends)
    for env, value in others.items():
        if (number := as_cost(value)) is None:
            return None
        column[env] = number
    return column


def as_cost(value: Any) -> float | None:
    """The one number that `value` holds, or None if it is anything else."""
    try:
        return float(value if isinstance(value, int) else np.asarray(without_tensors(value)).item())
    except (TypeError, ValueError):
        return None


def _is_a_mask(key: Any, info: Mapping[str, Any]) -> bool:
    """Gymnasium says under `_KEY` which envs have given `KEY`."""
    return str(key)[:1] == "_" and key[1:] in info


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))
