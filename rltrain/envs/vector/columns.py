"""Reads the info of a vector env, in the shapes that people give it."""

from collections.abc import Mapping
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
    columns = {
        key: without_tensors(value)
        for key, value in info.items()
        if key != "final_obs" and _shape(value) == (count,)
    }
    everyone = np.ones(count, bool)  # Gymnasium masks a key's rows under `_key`
    return {
        env: {
            key: rows[env] for key, rows in columns.items() if columns.get(f"_{key}", everyone)[env]
        }
        for env in ended
    }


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
