"""Collects a round step by step: the policy acts, the envs step, and the result is stored."""

from dataclasses import dataclass
from operator import itemgetter
from time import perf_counter
from typing import Any

import numpy as np
import torch

from rltrain.algorithms.parts.exploration import Sampling
from rltrain.collecting.acting import Acting
from rltrain.collecting.interface import Inexact
from rltrain.compile.compiler import Compiler
from rltrain.data.episodes import EpisodeTally
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.envs.agents.rows import instances_in, scored_tasks
from rltrain.envs.checks.faults import check_round, quick_check
from rltrain.envs.vector.interface import CannotRestore, StepResult, VectorEnv
from rltrain.runtime import ranks
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.state import from_plain, to_plain
from rltrain.spaces.observations import Arrays


@dataclass(eq=False)
class SteppedCollector:
    """A `Collector` for any vector of envs. Its subclasses play the same round faster."""

    envs: VectorEnv
    acting: Acting
    exploration: Sampling
    seeds: Seeds
    compiler: Compiler
    rollout_steps: int
    gamma: float
    training_device: torch.device
    scheduled_steps: int  # the length of the run if the env has a schedule, and else 0

    def __post_init__(self) -> None:
        envs, acting, self._instances = self.envs, self.acting, instances_in(self.envs)
        self._buffer = RolloutBuffer(
            self.rollout_steps,
            envs.count,
            envs.observations.layouts(),
            acting.actor.head.layout,
            acting.actor.body.carry_size,
            self.training_device,
            from_tensors=envs.device is not None,
            feature_size=0 if acting.features is None else acting.actor.body.size,
            absent_rows=envs.core.absent_rows,
        )
        self._passes_quick_check = quick_check(self._buffer, envs.observations)
        self._tally = EpisodeTally(self._instances, scored_tasks(envs), self.gamma)
        self._stride = self._instances * ranks.count()  # what one step of the envs adds to `step`
        self._first_env = self._instances * ranks.number()
        self.step, self.seconds = 0, {"envs": 0.0, "acting": 0.0}
        self.inexact: Inexact | None = None
        self._obs: Arrays = {}  # to act on; empty until the envs start, and while they are lent
        self._episode_start = np.ones(envs.count, bool)  # `_obs` is the first of its episode
        self._lent: dict[str, Any] | None = None  # the envs' state when they were lent

    def collect(self, progress: float = 0.0) -> Rollout:
        """Play a round, check it for NaN and the like, and send it to the training device."""
        buffer = self._buffer
        self.acting.others.start_round(self.step)
        if not self._obs:
            self.start()
        if buffer.carry is not None:
            buffer.carry.copy_(self.acting.carry)
        buffer.episodes.clear()
        self._play_round(progress)
        if not self._passes_quick_check():
            check_round(buffer, self.envs.observations, self.step, self._stride, self._first_env)
        if ranks.count() > 1:
            buffer.episodes[:] = sorted(ranks.pooled(buffer.episodes), key=itemgetter("step"))
        return buffer.upload()

    def _play_round(self, progress: float) -> None:
        buffer, exploration, acting = self._buffer, self.exploration, self.acting
        noises, in_envs, in_acting = None, 0.0, 0.0
        for t in range(buffer.steps):
            for key, rows in self._obs.items():
                buffer.obs[key].array[t] = rows

            started = perf_counter()
            if self.step < exploration.warmup_steps:
                random = exploration.random_samples(self._obs)
                actions, samples, log_probs = acting.impose(self._obs, random)
            else:
                # Drawn only now, because the warm-up may end within a round.
                noises = noises or exploration.noises(
                    buffer.steps - t, self._episode_start, progress
                )
                actions, samples, log_probs = acting(self._obs, next(noises))
            acted = perf_counter()
            if self.scheduled_steps:
                self._move_schedule_to(self.step + self._stride)
            result = self.envs.step(actions)
            in_envs += perf_counter() - acted
            in_acting += acted - started

            buffer.sample.array[t], buffer.log_prob.array[t] = samples, log_probs
            if buffer.features is not None and acting.features is not None:
                buffer.features[t] = acting.features
            for key, rows in result.next_obs.items():
                buffer.next_obs[key].array[t] = rows
            for row in self._store_result(t, result):
                acting.forget(row)
        self.seconds = {"envs": in_envs, "acting": in_acting}

    def _store_result(self, t: int, result: StepResult) -> list[int]:
        """Store a step's rewards and flags, and score it. Returns the rows that start anew."""
        buffer, shaped = self._buffer, result.training_reward
        buffer.episode_start.array[t] = self._episode_start
        buffer.reward.array[t] = result.reward if shaped is None else shaped
        if result.cost is not None or buffer.has_cost:
            buffer.cost.array[t] = 0.0 if result.cost is None else result.cost
            buffer.has_cost = True
        buffer.terminated.array[t] = result.terminated
        buffer.truncated.array[t] = result.truncated
        if buffer.present is not None:
            buffer.present.array[t] = result.present

        self._obs, self.step, scored = result.obs, self.step + self._stride, result.scored()
        self._tally.add(scored.reward, scored.cost, scored.present)
        for env, info in scored.last_infos.items():
            episode = {"step": self.step, **self._tally.finish(env, info)}
            buffer.episodes.append(episode | {"env": self._first_env + env})
        self._episode_start.fill(False)
        if starting := result.starting():
            self._episode_start[starting] = True
        return starting

    def needs_the_policy(self) -> bool:
        """False while all of the next round is in the warm-up, whose actions are random."""
        last_step = self.step + (self._buffer.steps - 1) * self._stride
        return last_step >= self.exploration.warmup_steps

    def start(self) -> None:
        """Start the first episodes, or take the envs back after `lend_envs`."""
        if self._lent:
            self._restore_envs(self._lent)
        elif not self._obs:
            self._start_episodes()

    def lend_envs(self) -> None:
        """Let an evaluation play the envs. The next round brings them back to where they are."""
        self._lent, self._obs = self._envs_state(), {}
        self.envs.core.advance(1.0)

    def state_dict(self) -> dict[str, Any]:
        """Everything that the next round depends on, or why the envs cannot be saved."""
        own = {"step": self.step, "exploration": self.exploration.state_dict()}
        return own | self._envs_state() | self.acting.others.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """If the envs cannot go on where they were, all of them start new episodes."""
        self.step = state["step"]
        self.exploration.load_state_dict(state["exploration"])
        self.acting.others.load_state_dict(state)
        self.inexact = self._restore_envs(state)

    def _envs_state(self) -> dict[str, Any]:
        if self._lent:
            return self._lent
        self.start()
        try:
            envs = to_plain(self.envs.state_dict())
        except CannotRestore as error:
            return {"inexact": str(error)}
        except TypeError as error:
            return {"inexact": f"in the env's state_dict(), {error}"}
        return {
            "inexact": None,
            "envs": envs,
            "episode_start": self._episode_start.tolist(),
            "tally": self._tally.state_dict(),
            "carry": self.acting.carry,
        }

    def _restore_envs(self, state: dict[str, Any]) -> Inexact | None:
        self._lent = None
        self.acting.others.take_seats()
        self._move_schedule_to(self.step)
        try:
            if state["inexact"]:
                raise CannotRestore(state["inexact"])
            self._obs = self.envs.restore(from_plain(state["envs"]))
        except CannotRestore as error:
            self._start_episodes()
            return Inexact(str(error), episodes_restarted=True)
        self._episode_start[:] = state["episode_start"]
        self._tally.load_state_dict(state["tally"])
        self.acting.carry.copy_(state["carry"])
        return Inexact(doubt) if (doubt := self.envs.core.doubt) else None

    def _start_episodes(self) -> None:
        """From seeds that the run has not used."""
        self._episode_start[:] = True
        self.acting.forget()
        self.acting.others.take_seats()
        for env in range(self._instances):
            self._tally.finish(env, {})
        self._obs = self.envs.reset(self.seeds.integers(self._instances, "envs", self.step))

    def _move_schedule_to(self, step: int) -> None:
        self.envs.core.advance(step / self.scheduled_steps if self.scheduled_steps else 0.0)
