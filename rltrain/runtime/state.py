"""Explicit state: a checkpoint is the union of its parts' `state_dict`s, as plain data."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch

_TAG = "@type"


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain Python data only, so that loading needs no pickle."""

    def load_state_dict(self, state: dict[str, Any], /) -> object:
        """Load in place: compiled steps hold on to the tensors."""


class StateGroup:
    """Named parts, saved and loaded as one. A part that is None is left out."""

    def __init__(self, **parts: Stateful | np.random.Generator | None) -> None:
        self._parts = {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        return {
            name: part.bit_generator.state
            if isinstance(part, np.random.Generator)
            else part.state_dict()
            for name, part in self._parts.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            if isinstance(part, np.random.Generator):
                part.bit_generator.state = state[name]
            else:
                part.load_state_dict(state[name])


def to_plain(value: Any) -> Any:
    """Raises `TypeError` for anything that only pickle could store."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        form = {"dtype": value.dtype.str, "shape": list(value.shape)}
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {_TAG: kind, "bytes": _as_tensor(value.tobytes()), **form}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, bytes):
        return {_TAG: "bytes", "bytes": _as_tensor(value)}
    if isinstance(value, Mapping):
        return {_TAG: "dict", "items": [to_plain(item) for item in value.items()]}
    if isinstance(value, deque):
        return {_TAG: "deque", "items": to_plain(list(value)), "limit": value.maxlen}
    if isinstance(value, set):
        return {_TAG: "set", "items": to_plain(list(value))}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(to_plain, value))
    raise TypeError(f"a {type(value).__name__} is not plain data")


def from_plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()  # it outlives the mapped file
    if isinstance(value, list | tuple):
        return type(value)(map(from_plain, value))
    if not isinstance(value, dict):
        return value
    kind = value[_TAG]
    if kind in ("dict", "set", "deque"):
        items = from_plain(value["items"])
        if kind == "deque":
            return deque(items, value["limit"])
        return dict(items) if kind == "dict" else set(items)
    data = value["bytes"].numpy().tobytes()
    if kind == "bytes":
        return data
    array = np.frombuffer(data, value["dtype"]).reshape(value["shape"]).copy()
    return array if kind == "array" else array[()]


def _as_tensor(data: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())
