"""Samplers decide which stored steps an update learns from. `algo.sampler` names one."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from rltrain.data.batch import Batch
from rltrain.data.replay import DRAWS_PER_SAMPLE, Replay
from rltrain.runtime.draws import Draws


@dataclass(frozen=True)
class SamplerSetup:
    """The first argument of a sampler's constructor. Its tensors are on the replay's device."""

    replay: Replay
    draws: Draws  # makes random tensors, which are filled anew before each update
    batch_size: int
    gamma: Tensor
    n_step: int


class Sampler(Protocol):
    """Gives batches of raw transitions.

    It may also have `state_dict` and `load_state_dict`, and these:
    - `stored(rollout, progress)`, called after the replay has taken a round;
    - `report(batch, errors)`, which gets each row's unweighted critic loss, `[B]`. Runs compiled;
    - on its class, `columns`: a dict of the further `Column`s that the replay should store for it.
    """

    def sample(self) -> Batch:
        """The batch for the current draws, of the same shapes each time. Runs compiled."""


class Uniform:
    """The default sampler: every stored step is equally likely."""

    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        self._draws = setup.draws.integers(DRAWS_PER_SAMPLE, setup.batch_size)

    def sample(self) -> Batch:
        """Independent steps, each with its n-step return."""
        setup, replay = self._setup, self._setup.replay
        return replay.transitions(replay.draw(self._draws), setup.gamma, setup.n_step)
