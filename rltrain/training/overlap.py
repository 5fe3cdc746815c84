"""`algo.overlap`: the next round is collected while the one before is learned from."""

from dataclasses import dataclass, fields
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput, Notify
from rltrain.runtime.state import Stateful, StateGroup
from rltrain.spaces.observations import corner
from rltrain.training.trainer import Trainer

_TOO_MANY_IN_TURNS = 3  # rounds; the end of a warm-up and a first call's check may take one each
_IN_TURNS = (
    "algo.overlap saves no time here: the trainer has to step the envs or act for them, so it "
    "cannot learn meanwhile. It needs env.workers and a small compiled policy, or device=split."
)


class WaitingRound:
    """A copy of the round that has been collected, and not yet learned from."""

    def __init__(self, empty: Rollout) -> None:
        self.rollout, self._tensors = empty, _tensors_of(empty)
        self.progress: float | None = None  # of the run before that round; None if none waits

    def fill(self, rollout: Rollout, progress: float) -> None:
        for name, tensor in _tensors_of(rollout).items():
            self._tensors[name].copy_(tensor)
        assert self.rollout.host_truncated is not None
        self.rollout.host_truncated[:] = rollout.host_truncated
        self.rollout.episodes[:], self.progress = rollout.episodes, progress

    def state_dict(self) -> dict[str, Any]:
        tensors = {} if self.progress is None else self._tensors
        return {"progress": self.progress, "tensors": tensors, "episodes": self.rollout.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = dict(state["tensors"])
        present = saved.pop("present", torch.tensor(True))  # a resume may change env.restarts
        if self.rollout.present is not None:
            self.rollout.present.copy_(present)
        elif not present.all():
            raise BadInput("An env was restarted in the run's last round. Keep env.restarts set.")
        for name, tensor in saved.items():
            self._tensors[name][corner(tensor.shape)] = tensor
        assert self.rollout.host_truncated is not None
        self.rollout.host_truncated[:] = self.rollout.truncated.numpy(force=True)
        self.rollout.episodes[:], self.progress = state["episodes"], state["progress"]


@dataclass(kw_only=True)
class OverlappingTrainer(Trainer):
    """The weights that play a round are always one round behind, so no timing changes a result."""

    waiting: WaitingRound
    notify: Notify
    _rounds_in_turns: int = 0

    def train_one_round(self) -> None:
        progress, acts = self.step / self.total_steps, self.collector.needs_the_policy()
        if acts:
            self.replica.sync()
        goes_on_alone = self.collector.begin_round(progress)
        seconds = self._learn()  # a GPU only queues this, and works on it during `collect`
        rollout = self.collect(progress)
        self.waiting.fill(rollout, progress)
        if self.step >= self.total_steps:
            seconds += self._learn()
        is_split = self._learns_on_a_gpu and self.replica.target.type == "cpu"
        self._rounds_in_turns += acts and not (goes_on_alone or is_split)
        if self._rounds_in_turns == _TOO_MANY_IN_TURNS:
            self.notify(_IN_TURNS)
        self.reporter.add_round(self.step, rollout, self.collector.seconds | {"update": seconds})

    def state(self, **more: Stateful) -> StateGroup:
        return super().state(waiting=self.waiting, **more)

    def _learn(self) -> float:
        """Learn from any round that waits. Returns the seconds."""
        progress, self.waiting.progress = self.waiting.progress, None
        if progress is None:
            return 0.0
        started = perf_counter()
        self.algorithm.update(self.waiting.rollout, progress)
        return perf_counter() - started


def _tensors_of(rollout: Rollout) -> dict[str, Tensor]:
    values = {field.name: getattr(rollout, field.name) for field in fields(rollout)}
    for name in ("obs", "next_obs"):
        values |= {f"{name}.{key}": part for key, part in values.pop(name).items()}
    return {name: value for name, value in values.items() if isinstance(value, Tensor)}
