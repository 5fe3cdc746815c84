"""What the simulators share that step in place, on torch tensors."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from rltrain.envs.restore.own_state import is_offered
from rltrain.envs.simulators.interface import Simulator, Step
from rltrain.runtime.seeds import GlobalGenerators, Seeds

_CURRICULUM = ("common_step_counter", "terrain_levels", "terrain_types", "env_origins")


class TorchSimulator(Simulator):
    """Unless a subclass can read more, its state is its curriculum: a counter, terrain levels,
    and any `state_dict` of its own.

    These simulators draw from the global generators, and seed them. So each gets them to itself
    while it runs. Otherwise training would repeat its noise after every evaluation.
    """

    def __init__(self, sim: Any, observations: Space, actions: Space, **metadata: Any) -> None:
        super().__init__(observations, actions, **{"whole_state": False} | metadata)
        self.sim, self.core = sim, getattr(sim, "unwrapped", sim)
        self._terrain = getattr(getattr(self.core, "scene", None), "terrain", None)
        self._generators = GlobalGenerators().state_dict()

    @abstractmethod
    def reset_rows(self, seed: int | None, rows: Tensor | None) -> Any:
        """Start the episodes of these envs, or of all. Returns the observations."""

    @abstractmethod
    def step_all(self, actions: Tensor) -> Step:
        """`step`, with the generators in place."""

    def reset(self, seed: int | None, options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        rows = torch.as_tensor(options["reset_mask"]).nonzero()[:, 0] if options else None
        # A reset moves each robot to other terrain, by how far it has walked.
        moves = hasattr(self._terrain, "update_env_origins")
        staying = mock.patch.object(self._terrain, "update_env_origins") if moves else nullcontext()
        with self._own_generators(), staying:
            if seed is not None:
                Seeds(seed).seed_globals()
            obs = self.reset_rows(seed, rows)
        if self._ages() is not None and rows is None:
            self._ages().zero_()
        return obs, {}

    def step(self, actions: Tensor) -> Step:
        with self._own_generators():
            result = self.step_all(actions)
        if self._ages() is not None:
            self._ages().masked_fill_(result[2] | result[3], 0)
        return result

    def stagger(self, shares: np.ndarray) -> None:
        ages = torch.from_numpy(shares * int(self.sim.max_episode_length)).long()
        self.sim.episode_length_buf.copy_(ages)

    def state_dict(self) -> dict[str, Any]:
        known = {name: getattr(holder, name) for name, holder in self._curriculum().items()}
        return known | ({"own": self.sim.state_dict()} if is_offered(self.sim) else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, holder in self._curriculum().items():
            if isinstance(own := getattr(holder, name), Tensor):
                own.copy_(state[name])
            else:
                setattr(holder, name, state[name])
        if "own" in state:
            self.sim.load_state_dict(state["own"])

    def render(self) -> Any:
        return self.sim.render()

    def close(self) -> None:
        if hasattr(self.sim, "close"):
            self.sim.close()

    def _ages(self) -> Any:
        """Some tasks stagger these when all envs reset, which would cut scored episodes short."""
        return getattr(self.sim, "episode_length_buf", None)

    def _curriculum(self) -> dict[str, Any]:
        """The object that holds each of its values."""
        return {
            name: holder
            for holder in (self.core, self._terrain)
            for name in _CURRICULUM
            if isinstance(getattr(holder, name, None), int | Tensor)
        }

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        generators = GlobalGenerators()
        outside = generators.state_dict()
        generators.load_state_dict(self._generators)
        try:
            with torch.no_grad():
                yield
        finally:
            self._generators = generators.state_dict()
            generators.load_state_dict(outside)


def with_horizon(config: Any, terminated: Tensor, truncated: Tensor) -> tuple[Tensor, Tensor]:
    """Copies of the flags. In a task with `is_finite_horizon`, nothing comes after a time-out."""
    if config.is_finite_horizon:
        return terminated | truncated, torch.zeros_like(truncated)
    return terminated.clone(), truncated.clone()
