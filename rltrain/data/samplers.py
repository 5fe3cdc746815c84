"""Samplers decide which stored steps an update learns from. `algo.sampler` names one."""

from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from rltrain.data.batch import Batch, Context, Places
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


class Sequences:
    """Makes each sampled step the first of `length` rows that follow each other in its ring.

    A memory starts empty `burn_in` slots before them, and is emptied again wherever the slot
    before has no step. So it never joins two episodes, nor the newest step to the oldest.
    """

    def __init__(self, setup: SamplerSetup, length: int, burn_in: int) -> None:
        self._setup, self._length, self._burn_in = setup, length, burn_in

    def __call__(self, sampled: Batch) -> Batch:
        """The time-major batch of all rows. Those without a step have no weight. Runs compiled."""
        assert sampled.places is not None
        setup, replay, (envs, firsts) = self._setup, self._setup.replay, sampled.places
        count, device = len(firsts), firsts.device
        times = torch.arange(-self._burn_in, self._length + setup.n_step, device=device)
        positions = firsts + times[:, None]
        slots = Places(envs.expand_as(positions).flatten(), positions.flatten())
        own = slice(self._burn_in * count, (self._burn_in + self._length) * count)
        places = Places(slots.env[own], slots.position[own])
        batch, steps = replay.returns(places, setup.gamma, setup.n_step)

        weight = replay.has_step(places).float().view(-1, count)
        weight = weight if sampled.weight is None else weight * sampled.weight
        context = Context(
            obs=replay.observe(slots),
            starts=~replay.has_step(Places(envs, positions - 1)),
            rows=own,
            next_rows=torch.arange(own.start, own.stop, device=device) + steps * count,
        )
        return replace(batch, weight=weight.flatten(), context=context)
