"""The steps of a round: the policy acts, the envs step, and the result is stored.

The trainer plays all envs this way, or each actor plays its own. So it does not import torch.
"""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from rltrain.data.episodes import ManyEnds, Totals, add_totals
from rltrain.envs.vector.interface import StepResult, VectorEnv, group
from rltrain.spaces.observations import Arrays

Decision = tuple[Any, Any, Any]  # the env's actions, the samples and their log-probabilities
Act = Callable[[int, Arrays], Decision]  # takes the step of the round, and the observations
# The step of the round, the env, and its episode's last info. None if the env has failed instead.
# `ManyEnds` have no env, and come before the other ends of their step.
End = tuple[int, int, dict[str, Any] | ManyEnds | None]


class RoundPlayer:
    """Fills a round's `columns`, which are `[steps, rows, ...]`, with the steps of `envs`.

    They are named as in a `Rollout`. `score_reward` and `score_cost` are what the episodes'
    scores count: in the env's own units, with a row for each instance of the env.
    """

    def __init__(
        self, envs: VectorEnv, columns: Mapping[Any, Any], forget: Callable[[list[int]], None]
    ) -> None:
        """`forget` is told of the rows that start an episode."""
        self._envs, self._columns, self._forget = envs, columns, forget
        self._obs, self._next_obs = (list(group(columns, x).items()) for x in ("obs", "next_obs"))
        self.obs: Arrays = {}  # to act on
        self.episode_start = np.ones(envs.count, bool)  # `obs` is the first of its episode
        self.ends: list[End] = []
        self.logged: Totals = {}  # by the envs
        self.first_cost: int | None = None  # the first step of the round at which there was one

    def play(self, steps: range, act: Act, schedule: Sequence[float]) -> dict[str, float]:
        """Take these steps of the round. Returns the seconds that each part took.

        `schedule` has the progress of `env.schedule` for each step, if the env has one.
        """
        envs, samples, log_probs = self._envs, self._columns["sample"], self._columns["log_prob"]
        started, in_acting = perf_counter(), 0.0
        for t in steps:
            obs = self.obs
            for key, column in self._obs:
                column[t] = obs[key]
            before = perf_counter()
            actions, samples[t], log_probs[t] = act(t, obs)
            in_acting += perf_counter() - before
            if schedule:
                envs.core.advance(schedule[t])
            result = envs.step(actions)
            for key, column in self._next_obs:
                column[t] = result.next_obs[key]
            if starting := self.store(t, result):
                self._forget(starting)
        return {"envs": perf_counter() - started - in_acting, "acting": in_acting}

    def store(self, t: int, result: StepResult) -> list[int]:
        """Store a step's rewards, flags and ends of episodes. Returns the rows that start anew."""
        columns, scored, shaped = self._columns, result.of_games or result, result.training_reward
        columns["episode_start"][t] = self.episode_start
        columns["reward"][t] = result.reward if shaped is None else shaped
        columns["score_reward"][t] = scored.reward
        columns["terminated"][t] = result.terminated
        columns["truncated"][t] = result.truncated
        if result.cost is not None:
            columns["cost"][t], columns["score_cost"][t] = result.cost, scored.cost
            self.first_cost = t if self.first_cost is None else self.first_cost
        self.obs = result.obs
        self.episode_start.fill(False)
        if result.log:
            add_totals(self.logged, {f"env/{name}": (x, 1) for name, x in result.log.items()})
        if result.many_ends:
            self.ends.append((t, -1, result.many_ends))
        if result.present is not None:
            columns["present"][t] = result.present
        elif not (result.last_infos or result.many_ends):
            return []
        self.ends += [(t, env, info) for env, info in scored.last_infos.items()]
        self.ends += [(t, env, None) for env in scored.broken]
        self.episode_start[starting := result.starting()] = True
        return starting
