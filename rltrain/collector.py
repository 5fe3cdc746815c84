"""Steps the envs with the acting policy."""

from time import perf_counter
from typing import Any

import numpy as np
import torch

from rltrain.acting import Acting
from rltrain.data.episodes import Episode, EpisodeTally
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.envs.spaces import Arrays
from rltrain.envs.vector import VectorEnv
from rltrain.errors import RunFailure
from rltrain.runtime.seeds import Seeds


class Collector:
    def __init__(
        self,
        envs: VectorEnv,
        acting: Acting,
        tally: EpisodeTally,
        seeds: Seeds,
        rollout_steps: int,
        training_device: torch.device,
    ) -> None:
        self._envs, self._acting, self._tally, self._seeds = envs, acting, tally, seeds
        self._generator = seeds.generator("acting")
        layouts = envs.observations.layouts(), acting.actor.head.layout
        self._buffer = RolloutBuffer(rollout_steps, envs.count, *layouts, training_device)
        self.step = 0  # over all envs
        self.seconds = {"envs": 0.0, "acting": 0.0}  # of the latest round
        self._episode_start = np.ones(envs.count, bool)
        self._obs = self._start_episodes()

    def collect(self) -> tuple[Rollout, list[Episode]]:
        """One round, and the episodes that ended in it."""
        buffer, episodes = self._buffer, []
        noise = self._acting.actor.head.draw_noise(
            self._generator, [buffer.steps, self._envs.count]
        )
        in_envs = in_acting = 0.0
        for t in range(buffer.steps):
            for key, rows in self._obs.items():
                buffer.obs[key].array[t] = rows
            buffer.episode_start.array[t] = self._episode_start

            started = perf_counter()
            actions, samples, log_probs = self._acting(self._obs, noise[t])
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
        self._check_finite()
        return buffer.upload(), episodes

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "generator": self._generator.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The envs start new episodes, from seeds that the run has not used."""
        self.step = state["step"]
        self._generator.bit_generator.state = state["generator"]
        self._obs = self._start_episodes()

    def _start_episodes(self) -> Arrays:
        self._episode_start[:] = True
        for env in range(self._envs.count):
            self._tally.finish(env, {})
        return self._envs.reset(self._seeds.integers(self._envs.count, "envs", self.step))

    def _check_finite(self) -> None:
        buffer = self._buffer
        fields = [
            *((f"observation {key!r}", staged) for key, staged in buffer.next_obs.items()),
            *((f"observation {key!r}", staged) for key, staged in buffer.obs.items()),
            ("reward", buffer.reward),
        ]
        faults = [
            (np.argwhere(~np.isfinite(staged.array))[0, :2].tolist(), name)
            for name, staged in fields
            if not np.isfinite(staged.array).all()
        ]
        if faults:
            (t, env), name = min(faults)  # the earliest, since the later ones may follow from it
            step = self.step - (buffer.steps - 1 - t) * self._envs.count
            raise RunFailure(f"Env {env} gave NaN or infinity in its {name} at step {step}.")
