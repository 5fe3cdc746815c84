"""Finds bad data in a round before anything learns from it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from rltrain.data.rollout import RolloutBuffer
from rltrain.errors import EnvFailure, RunFailure
from rltrain.spaces.observations import STATE, Observations, all_finite, as_array

_OF_THE_POLICY = "got NaN or infinity from a diverged policy"
DIVERGED = f"It {_OF_THE_POLICY}."
_SMALL = 128  # numbers in a column; for more, NumPy is faster than Python's `sum`


def is_quick_to_check(observations: Observations, rows: int) -> bool:
    parts = observations.parts.values()
    return all(part.kind != "discrete" and rows * math.prod(part.shape) < _SMALL for part in parts)


def quick_check(
    buffer: RolloutBuffer, observations: Observations, step: int | slice = slice(None)
) -> Callable[[], bool]:
    """A function that clears most small rounds, or a `step` of one. Else use `check_round`."""
    columns = [*buffer.obs.values(), *buffer.next_obs.values(), buffer.sample, buffer.reward]
    arrays = [column.array[step] for column in (*columns, buffer.cost)]
    on_the_host = all(isinstance(array, np.ndarray) for array in arrays)
    if not (on_the_host and is_quick_to_check(observations, arrays[-1].size)):
        return lambda: False
    floats = [array.reshape(-1).data for array in arrays if array.dtype.kind == "f"]
    return lambda: math.isfinite(sum(map(sum, floats)))


def check_round(
    buffer: RolloutBuffer, observations: Observations, first_step: int, stride: int, first_env: int
) -> None:
    """`stride` is the number of envs over all ranks, and `first_env` the number of this rank's."""
    faults = [
        (torch.as_tensor(wrong).nonzero()[0, :2].tolist(), order, message)
        for order, (wrong, message) in enumerate(_faults(buffer, observations))
    ]
    if faults:
        (t, env), _, message = min(faults)  # the earliest, since the others may follow from it
        step = first_step + (t + 1) * stride
        kind = RunFailure if message == _OF_THE_POLICY else EnvFailure
        raise kind(f"At step {step}, env {first_env + env} {message}.")


def _faults(buffer: RolloutBuffer, observations: Observations) -> Iterator[tuple[Any, str]]:
    """Masks of the wrong entries, in the order in which a step produces them."""
    yield from _observation_faults(buffer.obs, observations)
    if not all_finite(buffer.sample.array):
        yield _not_finite(buffer.sample.array), _OF_THE_POLICY
    yield from _observation_faults(buffer.next_obs, observations)
    if not all_finite(buffer.reward.array):
        yield _not_finite(buffer.reward.array), "gave NaN or infinity in its reward"
    if buffer.has_cost and not all_finite(buffer.cost.array):
        yield _not_finite(buffer.cost.array), "gave NaN or infinity in its cost"


def _observation_faults(columns: Any, observations: Observations) -> Iterator[tuple[Any, str]]:
    arrays = observations.without_padding({key: x.array for key, x in columns.items()})
    for key, part in observations.parts.items():
        values = arrays[key]
        if part.path is None and not key.startswith(STATE):  # ours
            continue
        if part.dtype == "float32" and not all_finite(values):
            yield _not_finite(values), f"gave NaN or infinity in its observation {key!r}"
        elif part.kind == "discrete":
            offsets = as_array(values) - np.reshape(part.start, part.frame_shape)
            outside = (offsets < 0) | (offsets >= np.reshape(part.choices, part.frame_shape))
            if outside.any():
                yield outside, f"gave an observation {key!r} outside its space"


def _not_finite(values: Any) -> torch.Tensor:
    return ~torch.as_tensor(values).isfinite()
