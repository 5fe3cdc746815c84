"""Steps the envs with the acting policy."""

from operator import itemgetter
from time import perf_counter
from typing import Any

import numpy as np
import torch

from rltrain.algorithms.parts.exploration import Sampling
from rltrain.collecting.acting import Acting
from rltrain.collecting.fused import RecordedRounds
from rltrain.collecting.self_play import OpponentPool
from rltrain.collecting.stepped import DirectRounds
from rltrain.compile.compiler import Compiler
from rltrain.data.episodes import Episode, EpisodeTally
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.envs.agents.rows import instances_in
from rltrain.envs.checks.faults import check_round, quick_check
from rltrain.envs.vector.interface import CannotRestore, StepResult, VectorEnv
from rltrain.envs.vector.tensor_steps import NotRecordable
from rltrain.runtime import ranks
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.state import from_plain, to_plain
from rltrain.spaces.observations import Arrays


class Collector:
    """Plays the training envs, a round at a time."""

    def __init__(
        self,
        envs: VectorEnv,
        acting: Acting,
        exploration: Sampling,
        tally: EpisodeTally,
        seeds: Seeds,
        rollout_steps: int,
        training_device: torch.device,
        scheduled_steps: int = 0,
        pool: OpponentPool | None = None,
    ) -> None:
        """`scheduled_steps` is the length of the run, if the env has a schedule."""
        self._pool, self._instances = pool, instances_in(envs)
        self._envs, self._acting, self._tally, self._seeds = envs, acting, tally, seeds
        self._exploration, self._scheduled_steps = exploration, scheduled_steps
        layouts = envs.observations.layouts(), acting.actor.head.layout
        self._buffer = RolloutBuffer(
            rollout_steps,
            envs.count,
            *layouts,
            acting.actor.body.carry_size,
            training_device,
            from_tensors=envs.device is not None,
            feature_size=0 if acting.features is None else acting.actor.body.size,
            absent_rows=envs.core.absent_rows,
        )
        self._is_plainly_sound = quick_check(self._buffer, envs.observations)
        self._recorded: RecordedRounds | None = None
        self._direct: DirectRounds | None = None
        self.step = 0  # over all envs and ranks
        self._stride = self._instances * ranks.count()
        self._first_env = self._instances * ranks.number()
        self.seconds = {"envs": 0.0, "acting": 0.0}  # of the latest round
        self.inexact: str | None = None  # why the state last loaded may not have come back whole
        self.restarted = False  # whether the envs then had to start new episodes
        self._episode_start = np.ones(envs.count, bool)
        self._obs: Arrays = {}  # empty until the envs start, and while they are lent
        self._lent: dict[str, Any] | None = None  # where the envs were when they were lent

    def record_rounds(self, compiler: Compiler) -> None:
        """Let the compiler make one call of a whole round. Raises `NotRecordable`."""
        if self._scheduled_steps:
            raise NotRecordable("env.schedule changes it from Python")
        if self._buffer.steps > 1 and self._exploration.follows_episodes():
            raise NotRecordable("the exploration noise has to know when an episode starts")
        self._recorded = RecordedRounds(self._envs, self._acting, self._buffer, compiler)

    def play_directly(self, compiler: Compiler) -> None:
        """Let the compiler join acting and storing, for a run that `can_play_directly`."""
        self._direct = DirectRounds(self._envs, self._acting, self._buffer, compiler)

    def start(self) -> None:
        """Start the first episodes, or take the envs back after `lend_envs`. Else do nothing."""
        if self._lent:
            self._restore_envs(self._lent)
        elif not self._obs:
            self._obs = self._start_episodes()

    def lend_envs(self) -> None:
        """Let an evaluation play the envs. The next round brings them back to where they are."""
        self._lent, self._obs = self._envs_state(), {}
        self._envs.core.advance(1.0)

    def collect(self, progress: float = 0.0) -> tuple[Rollout, list[Episode]]:
        """One round, and the episodes that ended in it. `progress` is the share of the run done."""
        buffer = self._buffer
        if self._pool:
            self._pool.keep_up(self.step)
        self._acting.take_seats()
        if not self._obs:
            self.start()
        if buffer.carry is not None:
            buffer.carry.copy_(self._acting.carry)
        buffer.episodes.clear()
        is_warm = self.step >= self._exploration.warmup_steps
        if self._recorded and is_warm and self._recorded.draw():
            self._play_recorded(self._recorded, progress)
        elif self._direct and self._direct.is_compiled():
            self._play_direct(self._direct, progress)
        else:
            self._play_steps(progress)
        if not self._is_plainly_sound():
            check_round(buffer, self._envs.observations, self.step, self._stride, self._first_env)
        if ranks.count() > 1:
            buffer.episodes[:] = sorted(ranks.pooled(buffer.episodes), key=itemgetter("step"))
        return buffer.upload(), buffer.episodes.copy()

    def needs_the_policy(self) -> bool:
        """Whether the next round asks the policy for any action. A warm-up's are all random."""
        last_step = self.step + (self._buffer.steps - 1) * self._stride
        return last_step >= self._exploration.warmup_steps

    def state_dict(self) -> dict[str, Any]:
        """Everything that the next round depends on, or why the envs cannot be saved."""
        own = {"step": self.step, "exploration": self._exploration.state_dict()}
        return own | self._envs_state() | ({"pool": self._pool.members()} if self._pool else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load that. If the envs cannot go on where they were, all of them start new episodes."""
        self.step = state["step"]
        self._exploration.load_state_dict(state["exploration"])
        if self._pool:
            self._pool.load_members(state["pool"])
        failure = self._restore_envs(state)
        self.inexact, self.restarted = failure or self._envs.core.doubt, bool(failure)

    def _play_recorded(self, rounds: RecordedRounds, progress: float) -> None:
        started = perf_counter()
        noises = self._exploration.noises(self._buffer.steps, self._episode_start, progress)
        outcomes = rounds.play(self._obs, noises)
        self.seconds = {"envs": perf_counter() - started, "acting": 0.0}  # one call does both
        for t, outcome in enumerate(outcomes):
            self._count_step(t, outcome)

    def _play_direct(self, rounds: DirectRounds, progress: float) -> None:
        noises = self._exploration.noises(self._buffer.steps, self._episode_start, progress)
        started = perf_counter()
        for first, rewards, outcome in rounds.play(noises):
            if len(rewards):
                self._count_plain_steps(first, rewards)
            for row in self._count_step(first + len(rewards), outcome) if outcome else ():
                self._acting.forget(row)
        in_acting = rounds.acting_seconds
        self.seconds = {"envs": perf_counter() - started - in_acting, "acting": in_acting}

    def _play_steps(self, progress: float) -> None:
        buffer, exploration, acting = self._buffer, self._exploration, self._acting
        in_envs = in_acting = 0.0
        noises = None
        for t in range(buffer.steps):
            for key, rows in self._obs.items():
                buffer.obs[key].array[t] = rows

            started = perf_counter()
            if self.step < exploration.warmup_steps:
                imposed = exploration.random_samples(self._obs)
                actions, samples, log_probs = acting.impose(self._obs, imposed)
            else:
                if noises is None:  # the warm-up may end within a round
                    noises = exploration.noises(buffer.steps - t, self._episode_start, progress)
                actions, samples, log_probs = acting(self._obs, next(noises))
            acted = perf_counter()
            if self._scheduled_steps:
                self._advance_to(self.step + self._stride)
            outcome = self._envs.step(actions)
            in_envs += perf_counter() - acted
            in_acting += acted - started

            buffer.sample.array[t], buffer.log_prob.array[t] = samples, log_probs
            if buffer.features is not None and acting.features is not None:
                buffer.features[t] = acting.features
            for key, rows in outcome.next_obs.items():
                buffer.next_obs[key].array[t] = rows
            for row in self._count_step(t, outcome):
                acting.forget(row)
        self.seconds = {"envs": in_envs, "acting": in_acting}

    def _count_step(self, t: int, outcome: StepResult) -> list[int]:
        """Store a step's rewards and flags, and score it. Returns the rows that start anew."""
        buffer, shaped = self._buffer, outcome.training_reward
        buffer.episode_start.array[t] = self._episode_start
        buffer.reward.array[t] = outcome.reward if shaped is None else shaped
        if outcome.cost is not None or buffer.has_cost:
            buffer.cost.array[t] = 0.0 if outcome.cost is None else outcome.cost
            buffer.has_cost = True
        buffer.terminated.array[t] = outcome.terminated
        buffer.truncated.array[t] = outcome.truncated
        if buffer.present is not None:
            buffer.present.array[t] = outcome.present

        self.step += self._stride
        self._obs, scored, starting = outcome.obs, outcome.scored(), outcome.starting()
        self._tally.add(scored.reward, scored.cost, scored.present)
        for env, info in scored.last_infos.items():
            episode = {"step": self.step, **self._tally.finish(env, info)}
            buffer.episodes.append(episode | {"env": self._first_env + env})
        self._episode_start.fill(False)
        if starting:
            self._episode_start[starting] = True
        return starting

    def _count_plain_steps(self, first: int, rewards: np.ndarray) -> None:
        """`_count_step` for several steps in which no env ended or reported a cost."""
        buffer, steps = self._buffer, slice(first, first + len(rewards))
        buffer.reward.array[steps] = rewards
        for column in (buffer.cost, buffer.terminated, buffer.truncated, buffer.episode_start):
            column.array[steps] = 0
        buffer.episode_start.array[first] = self._episode_start
        self._episode_start.fill(False)
        self.step += len(rewards) * self._stride
        self._tally.add_steps(rewards)

    def _envs_state(self) -> dict[str, Any]:
        if self._lent:
            return self._lent
        self.start()
        try:
            envs = to_plain(self._envs.state_dict())
        except CannotRestore as error:
            return {"inexact": str(error)}
        except TypeError as error:
            return {"inexact": f"in the env's state_dict(), {error}"}
        return {
            "inexact": None,
            "envs": envs,
            "episode_start": self._episode_start.tolist(),
            "tally": self._tally.state_dict(),
            "carry": self._acting.carry,
        }

    def _restore_envs(self, state: dict[str, Any]) -> str | None:
        """Returns the reason, if new episodes had to start instead."""
        self._lent = None
        self._acting.take_seats()
        self._advance_to(self.step)
        try:
            if state["inexact"]:
                raise CannotRestore(state["inexact"])
            self._obs = self._envs.restore(from_plain(state["envs"]))
        except CannotRestore as error:
            self._obs = self._start_episodes()
            return str(error)
        self._episode_start[:] = state["episode_start"]
        self._tally.load_state_dict(state["tally"])
        self._acting.carry.copy_(state["carry"])
        return None

    def _advance_to(self, step: int) -> None:
        self._envs.core.advance(step / self._scheduled_steps if self._scheduled_steps else 0.0)

    def _start_episodes(self) -> Arrays:
        """From seeds that the run has not used."""
        self._episode_start[:] = True
        self._acting.forget()
        self._acting.take_seats()
        for env in range(self._instances):
            self._tally.finish(env, {})
        return self._envs.reset(self._seeds.integers(self._instances, "envs", self.step))
