"""Explicit state: a checkpoint is the union of its parts' `state_dict`s."""

from typing import Any, Protocol

import numpy as np


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain Python data only, so that loading needs no pickle."""

    def load_state_dict(self, state: dict[str, Any], /) -> object:
        """Load in place: compiled steps hold on to the tensors."""


class StateGroup:
    """Named parts, saved and loaded as one."""

    def __init__(self, **parts: Stateful | np.random.Generator) -> None:
        self._parts = parts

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
