"""Updates an off-policy run's normalisers in native code.

Its rounds are short, so in eager torch their many small operations would take a fifth of the time.
"""

from collections.abc import Callable

import torch

from rltrain.algorithms.interface import Setup
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.spaces.observations import Layout


class CompiledCounting:
    """Calls `observe` on a copy of each round, since compiled code reads fixed tensors."""

    def __init__(self, observe: Callable[[Rollout], None], steps: int, setup: Setup) -> None:
        self._observe, layouts = observe, setup.observations.layouts()
        no_sample: Layout = [], torch.float32
        shape = steps, setup.num_envs, layouts, no_sample, 0, setup.device, False
        self._round = RolloutBuffer(*shape, absent_rows=setup.absent_rows).upload()
        self._run = setup.compiler.add(self.count_round)

    def __call__(self, rollout: Rollout) -> None:
        own = self._round
        if not self._run.is_compiled() or rollout.reward.shape != own.reward.shape:
            self._observe(rollout)
            return
        for key, part in own.obs.items():
            part.copy_(rollout.obs[key])
        for name in ("reward", "terminated", "episode_start", "present"):
            if (column := getattr(own, name)) is not None:
                column.copy_(getattr(rollout, name))
        self._run()

    @torch.no_grad()
    def count_round(self) -> None:
        """Runs compiled."""
        self._observe(self._round)
