"""Acts in the trainer for the actors that wait, while the others step their envs."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.collecting.acting import Acting
from rltrain.collecting.round_actor import DECISION
from rltrain.envs.vector.interface import group
from rltrain.spaces.observations import Arrays


class ActingServer:
    """Every call acts for all rows, and keeps the results of those that asked.

    So a row's result does not depend on who else was waiting. Where the envs take longer than a
    call, half of the actors are enough for one, and the halves take turns.
    """

    def __init__(
        self, acting: Acting, shared: Mapping[Any, np.ndarray], obs: Arrays, features: Tensor | None
    ) -> None:
        """`features` is the round's column for them, if it has one."""
        self._acting, self._features, self._noises = acting, features, shared["noise"]
        self._state, self._decision = group(shared, "state"), group(shared, "decision")
        self._steps = shared["step"]
        self._width = len(acting.carry) // len(self._steps)  # rows of an instance of the env
        self._obs = {key: rows.copy() for key, rows in obs.items()}  # the shared ones may be torn
        self._noise = np.zeros_like(self._noises[0])
        self.waiting: list[Any] = []
        self._first_came = self._spent = 0.0
        self._served_at: dict[Any, float] = {}
        self._call_seconds = self._env_seconds = 0.0  # of the latest

    def add(self, actor: Any) -> None:
        now = perf_counter()
        self._first_came = self._first_came if self.waiting else now
        self._env_seconds = now - self._served_at.get(actor, now)
        self.waiting.append(actor)

    def patience(self) -> float | None:
        """How much longer the first to wait may be kept: no longer than one more call takes."""
        left = self._first_came + self._call_seconds - perf_counter()
        return max(left, 0.0) if self.waiting else None

    def serve_if_due(self, others: int) -> list[Any]:
        """Act for those that wait, unless it pays to wait for `others`. Returns those served."""
        takes_turns = self._env_seconds > self._call_seconds and len(self.waiting) >= others
        if not self.waiting or (others and self.patience() and not takes_turns):
            return []
        started, served, self.waiting = perf_counter(), self.waiting, []
        self._act(served)
        now = perf_counter()
        self._call_seconds, self._spent = now - started, self._spent + now - started
        for actor in served:
            self._served_at[actor] = now
            actor.send(None)
        return served

    def finish_round(self) -> float:
        """Returns the seconds that acting took."""
        self._forget(np.flatnonzero(self._state["@episode_start"]))
        spent, self._spent, self._served_at = self._spent, 0.0, {}
        return spent

    def _act(self, actors: list[Any]) -> None:
        acting, width = self._acting, self._width
        rows = np.concatenate(
            [np.arange(x.numbers.start * width, x.numbers.stop * width) for x in actors]
        )
        steps = np.concatenate(
            [[self._steps[x.numbers.start]] * len(x.numbers) * width for x in actors]
        )
        for key, own in self._obs.items():
            own[rows] = self._state[key][rows]
        self._noise[rows] = self._noises[steps, rows]
        self._forget(rows[self._state["@episode_start"][rows]])
        before = acting.carry.clone() if acting.carry.numel() else None
        for name, own in zip(DECISION, acting.explore(self._obs, self._noise), strict=True):
            self._decision[name][rows] = own[rows]
        if before is not None:
            asked = self._on_device(rows)
            before[asked] = acting.carry[asked]
            acting.carry.copy_(before)
        if self._features is not None and acting.features is not None:
            asked = self._on_device(rows)
            self._features[self._on_device(steps), asked] = acting.features[asked]

    def _forget(self, rows: np.ndarray) -> None:
        if len(rows):
            self._acting.forget(rows.tolist())

    def _on_device(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(indices).to(self._acting.carry.device)
