"""Stores an off-policy run's rounds and updates its normalisers, in native code.

Its rounds are short, so from Python these small operations would take a fifth of the time.
"""

import weakref
from collections.abc import Callable

import torch

from rltrain.algorithms.interface import Setup
from rltrain.compile.tape import Copies, later
from rltrain.data.replay import Replay
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.spaces.observations import Layout


class CompiledStoring:
    """Compiled code reads fixed tensors, so it gets a copy of what it needs of each round.

    It only finds the replay's rows, and `Copies` fill them. To record a function that wrote to the
    replay, the compiler would have to copy all of it.
    """

    def __init__(
        self, replay: Replay, observe: Callable[[Rollout], None] | None, steps: int, setup: Setup
    ) -> None:
        """`observe` counts a round in the normalisers, if there are any."""
        self._replay, self._observe = replay, observe
        self._finds_rows = steps == 1 and replay.takes_plain_steps
        layouts = setup.observations.layouts() if observe else {}
        no_sample: Layout = [], torch.float32
        shape = steps, setup.num_envs, layouts, no_sample, 0, setup.device, False
        self._round = RolloutBuffer(*shape, absent_rows=setup.absent_rows).upload()
        self._copies: dict[int, tuple[Copies, Copies]] = {}  # by the id of a rollout that is alive
        self._run = setup.compiler.add(self.count_round) if observe or self._finds_rows else None

    def __call__(self, rollout: Rollout) -> None:
        copies = self._run and self._run.is_compiled() and self._copies_of(rollout)
        if not (copies and self._finds_rows):
            later(self._replay.add, rollout)
        if self._run and copies:
            for step in (copies[0], self._run, copies[1]):
                step()
        elif self._observe:
            later(self._observe, rollout)

    @torch.no_grad()
    def count_round(self) -> None:
        """Runs compiled."""
        if self._finds_rows:
            self._replay.find_rows(self._round.episode_start[0], self._round.terminated[0])
        if self._observe:
            self._observe(self._round)

    def _copies_of(self, rollout: Rollout) -> tuple[Copies, Copies] | None:
        """Into our own round, and into the replay. A collector refills its rollouts."""
        own = self._round
        if id(rollout) not in self._copies and rollout.reward.shape == own.reward.shape:
            pairs = [(part, rollout.obs[key]) for key, part in own.obs.items()]
            for name in ("reward", "terminated", "episode_start", "present"):
                if (column := getattr(own, name)) is not None:
                    pairs.append((column, getattr(rollout, name)))
            inward = Copies(*((target.numpy(), source.numpy(), None) for target, source in pairs))
            outward = self._replay.copies_of(rollout) if self._finds_rows else Copies()
            self._copies[id(rollout)] = inward, outward
            weakref.finalize(rollout, self._copies.pop, id(rollout))
        return self._copies.get(id(rollout))
