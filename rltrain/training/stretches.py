"""The loop of a small off-policy run, which goes a stretch of rounds at a time."""

import math
from dataclasses import dataclass
from time import perf_counter

from rltrain.algorithms.interface import OffPolicyOptions
from rltrain.collecting.stretches import LONGEST_STRETCH, PlaysStretches
from rltrain.envs.vector.interface import VectorEnv
from rltrain.runtime import ranks
from rltrain.runtime.transfer import HOST
from rltrain.training.config import Config
from rltrain.training.learner import Learner
from rltrain.training.trainer import Trainer

_MOST_SECONDS = 0.1  # of a stretch, since a stop has to wait for its end
_MOST_UPDATES = 64  # after a step; a tape holds the random numbers of each


def suits_stretches(config: Config, envs: VectorEnv, learner: Learner) -> bool:
    """Episodes are scored only after a stretch, so nothing that learns may read them."""
    algo = config.algo
    if not isinstance(algo, OffPolicyOptions) or algo.rollout_steps > 1:
        return False
    is_ours = config.algorithm.__module__.startswith("rltrain.") and not algo.sampler
    can_plan = getattr(config.algorithm, "plans_ahead", False)
    is_here = learner.device == learner.inference == HOST and envs.device in (None, HOST)
    is_plain = not (algo.limit() or algo.overlap or envs.core.absent_rows or ranks.count() > 1)
    is_small = algo.updates_per_step <= _MOST_UPDATES
    return is_ours and can_plan and is_here and is_plain and is_small


@dataclass(kw_only=True)
class StretchTrainer(Trainer):
    collector: PlaysStretches
    intervals: list[int]  # in steps, of what is done between rounds

    def __post_init__(self) -> None:
        super().__post_init__()
        self._affordable = 1  # rounds

    def advance(self) -> None:
        """Train up to the next step at which something may be due."""
        if not (self.collector.needs_the_policy() and self.compiler.compiled_any()):
            self.train_one_round()
            return
        first, stride = self.step, self.collector.envs.count
        due = min([self.total_steps, *((first // x + 1) * x for x in self.intervals if x)])
        rounds = min(self._affordable, math.ceil((due - first) / stride))
        progresses = [(first + t * stride) / self.total_steps for t in range(rounds)]
        started = perf_counter()
        try:
            self.collector.play_stretch(progresses, self.algorithm.update)
        finally:
            if self.step > first:
                self.reporter.add_round(self.step, self.collector.rollout, self.collector.seconds)
        fitting = int(rounds * _MOST_SECONDS / (perf_counter() - started))
        self._affordable = max(min(fitting, 2 * self._affordable, LONGEST_STRETCH), 1)
