"""Steps the envs with the acting policy."""

from time import perf_counter
from typing import Any

import numpy as np
import torch

from rltrain.acting import Acting
from rltrain.algorithms.exploration import Sampling
from rltrain.data.episodes import Episode, EpisodeTally
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.envs.faults import check_round
from rltrain.envs.spaces import Arrays
from rltrain.envs.vector import VectorEnv
from rltrain.runtime.seeds import Seeds


class Collector:
    def __init__(
        self,
        envs: VectorEnv,
        acting: Acting,
        exploration: Sampling,
        tally: EpisodeTally,
        seeds: Seeds,
        rollout_steps: int,
        training_device: torch.device,
    ) -> None:
        self._envs, self._acting, self._tally, self._seeds = envs, acting, tally, seeds
        self._exploration = exploration
        layouts = envs.observations.layouts(), acting.actor.head.layout
        self._buffer = RolloutBuffer(
            rollout_steps,
            envs.count,
            *layouts,
            training_device,
            from_tensors=envs.device is not None,
        )
        self.step = 0  # over all envs
        self.seconds = {"envs": 0.0, "acting": 0.0}  # of the latest round
        self._episode_start = np.ones(envs.count, bool)
        self._obs = self._start_episodes()

    def collect(self, progress: float = 0.0) -> tuple[Rollout, list[Episode]]:
        """One round, and the episodes that ended in it. `progress` is the share of the run done."""
        buffer, exploration, episodes = self._buffer, self._exploration, []
        in_envs = in_acting = 0.0
        for t in range(buffer.steps):
            for key, rows in self._obs.items():
                buffer.obs[key].array[t] = rows
            buffer.episode_start.array[t] = self._episode_start

            started = perf_counter()
            if self.step < exploration.warmup_steps:
                actions, samples, log_probs = self._acting.impose(exploration.random_samples())
            else:
                noise = exploration.noise(self._episode_start, progress)
                actions, samples, log_probs = self._acting(self._obs, noise)
            acted = perf_counter()
            outcome = self._envs.step(actions)
            in_envs += perf_counter() - acted
            in_acting += acted - started

            buffer.sample.array[t], buffer.log_prob.array[t] = samples, log_probs
            for key, rows in outcome.next_obs.items():
                buffer.next_obs[key].array[t] = rows
            buffer.reward.array[t] = outcome.reward
            buffer.terminated.array[t] = outcome.terminated
            buffer.truncated.array[t] = outcome.truncated

            self.step += self._envs.count
            self._obs = outcome.obs
            self._tally.add(outcome.reward, outcome.cost)
            self._episode_start[:] = False
            for env, info in outcome.last_infos.items():
                self._episode_start[env] = True
                episodes.append({"step": self.step, **self._tally.finish(env, info)})
        self.seconds = {"envs": in_envs, "acting": in_acting}
        check_round(buffer, self._envs.observations, self.step)
        return buffer.upload(), episodes

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "exploration": self._exploration.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The envs start new episodes, from seeds that the run has not used."""
        self.step = state["step"]
        self._exploration.load_state_dict(state["exploration"])
        self._obs = self._start_episodes()

    def _start_episodes(self) -> Arrays:
        self._episode_start[:] = True
        for env in range(self._envs.count):
            self._tally.finish(env, {})
        return self._envs.reset(self._seeds.integers(self._envs.count, "envs", self.step))
