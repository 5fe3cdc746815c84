"""Plays a round of single envs with little Python beside their own `step`.

One compiled call acts and stores. Most steps are *plain*: no env ends or reports a cost. Those
are scored and noted in bulk, when the next other step comes or the round ends.
"""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch

from rltrain.algorithms.parts.exploration import Sampling
from rltrain.collecting.acting import Acting
from rltrain.compile.compiler import Compiler
from rltrain.data.rollout import RolloutBuffer
from rltrain.envs.restore.journal import JournaledEnvs
from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.envs.vector.serial import SerialEnvs

_FEWEST_STEPS = 8  # of a round; for fewer, working in bulk costs more than it saves


class Stretch(NamedTuple):
    """Some plain steps, and the step that came after them."""

    first: int  # the round's step at which it begins
    rewards: np.ndarray  # of the plain steps, `[steps, envs]`
    outcome: StepResult | None  # None if the round ended first


def can_play_directly(
    envs: VectorEnv, exploration: Sampling, steps: int, inference: torch.device
) -> bool:
    """Whether this way fits a run with rounds of so many `steps`. It changes no result."""
    if not (isinstance(envs, JournaledEnvs) and isinstance(envs.envs, SerialEnvs)):
        return False
    # Images gain nothing, and recording a function that stores them would copy the round.
    has_images = any(part.kind == "image" for part in envs.observations.parts.values())
    is_plain = envs.envs.plain_rows() is not None and not has_images
    draws_ahead = not (exploration.warmup_steps or exploration.follows_episodes())
    return is_plain and draws_ahead and steps >= _FEWEST_STEPS and inference.type == "cpu"


class DirectRounds:
    """Fills a rollout's observations and samples. The collector stores and scores the rest."""

    def __init__(
        self, envs: VectorEnv, acting: Acting, buffer: RolloutBuffer, compiler: Compiler
    ) -> None:
        assert isinstance(envs, JournaledEnvs)
        assert isinstance(envs.envs, SerialEnvs)
        self._journal, self._envs, self._acting = envs, envs.envs, acting
        (self._key,) = buffer.obs
        self._obs, self._next_obs = buffer.obs[self._key].array, buffer.next_obs[self._key].array
        self._features = buffer.features
        rows = self._envs.plain_rows()
        assert rows is not None
        self._rows = torch.from_numpy(rows)
        self._turn = torch.zeros(1, dtype=torch.int64)
        self._noise = torch.zeros(buffer.steps, envs.count, acting.actor.head.size)
        # On the host, wherever the run learns.
        columns = self._obs, buffer.sample.array, buffer.log_prob.array
        self._columns = [torch.from_numpy(column) for column in columns]
        self._taken = torch.zeros_like(self._columns[1])  # the envs' actions, for the journal
        self._actions = torch.zeros_like(self._taken[0])  # those of the latest step
        self._run = compiler.add(self.act_and_store)
        self.acting_seconds = 0.0  # of the latest round

    def is_compiled(self) -> bool:
        """Uncompiled, it would be slower than the collector's own loop."""
        return self._run.is_compiled()

    def play(self, noises: Iterator[np.ndarray]) -> Iterator[Stretch]:
        """Play a round. Each stretch comes before the next step is taken."""
        self._noise.numpy()[:] = list(noises)
        self._turn.zero_()
        act, step = self._run.code, self._envs.step_plainly
        actions, rows, taken = self._actions.numpy(), self._rows.numpy(), self._taken.numpy()
        first, rewards, in_acting = 0, list[float](), 0.0
        for t in range(len(taken)):
            started = perf_counter()
            act()
            in_acting += perf_counter() - started
            if outcome := step(actions, rows, rewards):
                plain = self._note_plain_steps(first, rewards, taken, last_obs=self._obs[t])
                self._next_obs[t] = outcome.next_obs[self._key]
                yield Stretch(first, plain, self._journal.note(actions, outcome))
                first, rewards = t + 1, []
        self.acting_seconds = in_acting
        yield Stretch(first, self._note_plain_steps(first, rewards, taken, last_obs=rows), None)

    @torch.no_grad()
    def act_and_store(self) -> None:
        """Act on what the envs show, and fill the round's next row. Runs compiled."""
        turn, acting = self._turn, self._acting
        actions, sample, log_prob = acting.act_on({self._key: self._rows}, self._noise[turn][0])
        for column, row in zip(self._columns, (self._rows, sample, log_prob), strict=True):
            column[turn] = row
        if self._features is not None and acting.features is not None:
            self._features[turn] = acting.features
        self._taken[turn] = actions
        self._actions.copy_(actions)
        turn.copy_((turn + 1) % len(self._noise))

    def _note_plain_steps(
        self, first: int, rewards: list[float], taken: np.ndarray, last_obs: np.ndarray
    ) -> np.ndarray:
        """Store what each step led to, and tell the journal. Returns the rewards as rows."""
        plain = np.array(rewards, float).reshape(-1, self._envs.count)
        if rewards:
            end = first + len(plain)
            self._next_obs[first : end - 1] = self._obs[first + 1 : end]
            self._next_obs[end - 1] = last_obs
            self._journal.note_plain_steps(taken[first:end], plain)
        return plain
