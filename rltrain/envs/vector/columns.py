"""Reads the info of a vector env, in the shapes that people give it."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from rltrain.spaces.observations import without_tensors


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
        if key in ("final_obs", "final_info") or (str(key)[:1] == "_" and key[1:] in info):
            continue
        if isinstance(value, Mapping):
            for path, rows, given in _columns(value, count):
                yield [key, *path], rows, given
        elif _shape(value) == (count,):
            given = info.get(f"_{key}")  # Gymnasium's mask of the rows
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


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))
