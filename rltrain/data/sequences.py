"""Turns sampled steps into runs of steps, from which a recurrent network can learn."""

from dataclasses import replace

import torch

from rltrain.data.batch import Batch, Context, Places
from rltrain.data.samplers import SamplerSetup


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
