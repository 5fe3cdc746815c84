"""Collects from single envs in this process, with hardly any Python beside their own `step`.

One compiled call reads the envs' observations, acts and stores. Most steps are *plain*: no env
ends or reports a cost. Those are scored in bulk. The round is that of `SteppedCollector`, bit for
bit, and with a cheap env such as Pendulum it takes a fifth less time.
"""

from time import perf_counter

import numpy as np
import torch

from rltrain.algorithms.parts.exploration import Sampling
from rltrain.collecting.stepped import SteppedCollector
from rltrain.envs.restore.journal import JournaledEnvs
from rltrain.envs.vector.interface import VectorEnv

_FEWEST_STEPS = 8  # of a round; for fewer, working in bulk costs more than it saves


def can_collect_directly(
    envs: VectorEnv, exploration: Sampling, rollout_steps: int, inference: torch.device
) -> bool:
    """Whether `DirectCollector` suits a run whose env has no schedule."""
    has_plain_steps = isinstance(envs, JournaledEnvs) and envs.plain_rows() is not None
    # Images gain nothing, and recording a function that stores them would copy the round.
    has_images = any(part.kind == "image" for part in envs.observations.parts.values())
    draws_ahead = not (exploration.warmup_steps or exploration.follows_episodes())
    is_worth_it = rollout_steps >= _FEWEST_STEPS and not has_images
    return has_plain_steps and draws_ahead and is_worth_it and inference.type == "cpu"


class DirectCollector(SteppedCollector):
    """For a run that `can_collect_directly`. A round that is not compiled is stepped."""

    envs: JournaledEnvs

    def __post_init__(self) -> None:
        super().__post_init__()
        buffer, (self._key,) = self._buffer, self._buffer.obs
        self._rows = torch.from_numpy(self.envs.plain_rows())
        self._t = torch.zeros(1, dtype=torch.int64)  # the step of the round
        self._noise = torch.zeros(buffer.steps, self.envs.count, self.acting.actor.head.size)
        # On the host, wherever the run learns.
        columns = buffer.obs[self._key], buffer.sample, buffer.log_prob
        self._columns = [torch.from_numpy(column.array) for column in columns]
        self._actions = torch.zeros_like(self._columns[1])  # the envs', for the whole round
        self._latest_actions = torch.zeros_like(self._actions[0])
        self._run = self.compiler.add(self.act_and_store)

    def _play_round(self, progress: float) -> None:
        if not self._run.is_compiled():
            super()._play_round(progress)
            return
        steps, started, in_acting = self._buffer.steps, perf_counter(), 0.0
        self._noise.numpy()[:] = list(self.exploration.noises(steps, self._episode_start, progress))
        self._t.zero_()
        run, latest_actions = self._run.code, self._latest_actions.numpy()

        def act() -> np.ndarray:
            nonlocal in_acting
            before = perf_counter()
            run()
            in_acting += perf_counter() - before
            return latest_actions

        t, obs = 0, self._buffer.obs[self._key].array
        while t < steps:
            rewards, result = self.envs.step_while_plain(act, self._actions.numpy()[t:])
            t += len(rewards)
            if len(rewards):
                self._store_plain_steps(t, rewards, obs[t] if result else self._rows.numpy())
            if result:
                self._buffer.next_obs[self._key].array[t] = result.next_obs[self._key]
                for row in self._store_result(t, result):
                    self.acting.forget(row)
                t += 1
        self.seconds = {"envs": perf_counter() - started - in_acting, "acting": in_acting}

    @torch.no_grad()
    def act_and_store(self) -> None:
        """Act on what the envs show, and fill the round's next row. Runs compiled."""
        t, acting, features = self._t, self.acting, self._buffer.features
        actions, sample, log_prob = acting.act_on({self._key: self._rows}, self._noise[t][0])
        for column, row in zip(self._columns, (self._rows, sample, log_prob), strict=True):
            column[t] = row
        if features is not None and acting.features is not None:
            features[t] = acting.features
        self._actions[t] = actions
        self._latest_actions.copy_(actions)
        t.copy_((t + 1) % len(self._noise))

    def _store_plain_steps(self, end: int, rewards: np.ndarray, last_obs: np.ndarray) -> None:
        """Store and score the plain steps before step `end`, which have led to `last_obs`."""
        buffer, first = self._buffer, end - len(rewards)
        obs, next_obs = buffer.obs[self._key].array, buffer.next_obs[self._key].array
        next_obs[first : end - 1], next_obs[end - 1] = obs[first + 1 : end], last_obs
        buffer.reward.array[first:end] = rewards
        for column in (buffer.cost, buffer.terminated, buffer.truncated, buffer.episode_start):
            column.array[first:end] = 0
        buffer.episode_start.array[first] = self._episode_start
        self._episode_start.fill(False)
        self.step += len(rewards) * self._stride
        self._tally.add_steps(rewards)
