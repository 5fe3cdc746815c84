"""Collects a round in this process, checks and scores it, and saves where the envs are."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from rltrain.algorithms.parts.exploration import Sampling
from rltrain.collecting.acting import Acting
from rltrain.collecting.interface import Inexact
from rltrain.collecting.rounds import Decision, RoundPlayer
from rltrain.compile.compiler import Compiler
from rltrain.data.episodes import EpisodeTally, ManyEnds, add_totals
from rltrain.data.rollout import Rollout, RolloutBuffer
from rltrain.envs.agents.rows import games_of, instances_in, scored_tasks
from rltrain.envs.checks.faults import DIVERGED, check_round, quick_check
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.interface import CannotRestore, VectorEnv
from rltrain.errors import EnvFailure, RunFailure
from rltrain.runtime import ranks
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.state import from_plain, to_plain
from rltrain.spaces.observations import Arrays, all_finite

_SCORES = "score_reward", "score_cost"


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
        envs = self.envs
        self._is_a_game = games_of(envs) is not None
        self._instances = instances_in(envs)  # in a game, fewer than its rows: one for each agent
        self._buffer = buffer = self.new_buffer()
        self._steps = buffer.steps  # of the round
        scores = {name: np.zeros((buffer.steps, self._instances)) for name in _SCORES}
        self._columns: dict[Any, Any] = {**buffer.arrays(), **scores}
        self._player = RoundPlayer(envs, self._columns, self.acting.forget)
        self._passes_quick_check = quick_check(buffer, envs.observations)
        self._tally = EpisodeTally(self._instances, scored_tasks(envs), self.gamma)
        self._stride = self._instances * ranks.count()  # what one step of the envs adds to `step`
        self._first_env = self._instances * ranks.number()
        self.step, self.seconds = 0, {"envs": 0.0, "acting": 0.0}
        self.inexact: Inexact | None = None
        self._lent: dict[str, Any] | None = None  # the envs' state when they were lent
        self._last_saved: tuple[int, Any] = 0, None  # the step, and the state of the envs
        self._is_in_a_round = self._is_saving = False  # each stays true if an env fails meanwhile

    def new_buffer(self) -> RolloutBuffer:
        envs, actor = self.envs, self.acting.actor
        return RolloutBuffer(
            self.rollout_steps,
            envs.count,
            envs.observations.layouts(),
            actor.head.layout,
            actor.body.carry_size,
            self.training_device,
            from_tensors=envs.device is not None,
            feature_size=0 if self.acting.features is None else actor.body.size,
            absent_rows=envs.core.absent_rows,
        )

    def begin_round(self, progress: float) -> bool:
        buffer, player, self._is_in_a_round = self._buffer, self._player, True
        self.acting.other_players.start_round(self.step)  # in a game of several agents
        if not player.obs:
            self.start()
        if buffer.carry is not None:
            buffer.carry.copy_(self.acting.carry)
        if buffer.has_cost:  # an env need not give one at every step
            self._columns["cost"][:] = self._columns["score_cost"][:] = 0.0
        player.ends, player.logged, player.first_cost = [], {}, None
        return False

    def collect(self, progress: float = 0.0) -> Rollout:
        """Play a round, check it for NaN and the like, and send it to the training device."""
        if not self._is_in_a_round:
            self.begin_round(progress)
        with self._blaming_a_diverged_policy():
            self._play_round(progress)
        if not self._passes_quick_check():
            self._check_round()
        self._finish_round()
        self._is_in_a_round = False
        return self._buffer.upload()

    @contextmanager
    def _blaming_a_diverged_policy(self) -> Iterator[None]:
        try:
            yield
        except EnvFailure as failure:
            if not all_finite(self._buffer.sample.array):
                raise RunFailure(f"{failure} {DIVERGED}") from failure.__cause__
            raise

    def _check_round(self) -> None:
        self._buffer.has_cost |= self._player.first_cost is not None
        check_round(self._buffer, self.envs.observations, self.step, self._stride, self._first_env)

    def _finish_round(self) -> None:
        self._buffer.has_cost |= self._player.first_cost is not None
        self._score_round()
        self.step += self._steps * self._stride

    def _play_round(self, progress: float) -> None:
        buffer, exploration, acting = self._buffer, self.exploration, self.acting
        warmup_steps, noises = (exploration.warmup_steps - self.step) / self._stride, None

        def act(t: int, obs: Arrays) -> Decision:
            nonlocal noises
            if t < warmup_steps:
                return acting.impose(obs, exploration.random_samples(obs))
            if not noises:  # drawn only now, because the warm-up may end within a round
                noises = exploration.noises(self._steps - t, self._player.episode_start, progress)
            decision = acting.explore(obs, next(noises))
            if buffer.features is not None and acting.features is not None:
                buffer.features[t] = acting.features
            return decision

        self.seconds = self._player.play(range(self._steps), act, self._schedule())

    def _schedule(self) -> list[float]:
        """Where `env.schedule` stands after each step of the round. Empty without one."""
        steps = range(1, self._steps + 1) if self.scheduled_steps else ()
        return [(self.step + t * self._stride) / self.scheduled_steps for t in steps]

    def _score_round(self) -> None:
        """Add the round's rewards to the episodes, and list those that it has ended."""
        buffer, ends, scored = self._buffer, self._player.ends, 0
        buffer.episodes.clear()
        totals = self._player.logged
        for t, env, info in sorted(ends, key=itemgetter(0, 1)) if ends else ():
            self._add_to_the_tally(scored, t + 1)
            scored = t + 1
            if isinstance(info, ManyEnds):
                add_totals(totals, self._tally.finish_many(info))
                continue
            episode = self._tally.finish(env, info or {})
            if info is None:  # the env has failed, so its episode counts in no score
                buffer.cut_before_absent_rows()
            elif not math.isnan(episode["return"]):  # else `env.stagger` has shortened it
                step = self.step + scored * self._stride
                buffer.episodes.append({"step": step, **episode, "env": self._first_env + env})
        self._add_to_the_tally(scored, self._steps)
        buffer.totals.clear()
        if ranks.count() == 1:
            buffer.totals.update(totals)
            return
        of_ranks = ranks.pooled([(buffer.episodes[:], totals)])
        buffer.episodes[:] = sorted((x for own, _ in of_ranks for x in own), key=itemgetter("step"))
        for _, own_totals in of_ranks:
            add_totals(buffer.totals, own_totals)

    def _add_to_the_tally(self, first: int, end: int) -> None:
        if first < end:
            columns, first_cost = self._columns, self._player.first_cost
            has_cost = first_cost is not None and first_cost < end
            costs = columns["score_cost"][first:end] if has_cost else None
            present = None if self._is_a_game else columns.get("present")  # a game always steps
            if present is not None:  # a time-out may be absent only for what learns
                present = present[first:end] | columns["truncated"][first:end]
            self._tally.add_steps(columns["score_reward"][first:end], costs, present)

    def needs_the_policy(self) -> bool:
        """False while all of the next round is in the warm-up, whose actions are random."""
        last_step = self.step + (self._steps - 1) * self._stride
        return last_step >= self.exploration.warmup_steps

    def start(self) -> None:
        """Start the first episodes, or take the envs back after `lend_envs`."""
        if self._lent:
            self._restore_envs(self._lent)
        elif not self._player.obs:
            self._start_episodes()

    def lend_envs(self) -> None:
        """Let an evaluation play the envs. The next round brings them back to where they are."""
        self._lent, self._player.obs = self._envs_state(), {}
        self.envs.core.advance(1.0)

    def state_dict(self) -> dict[str, Any]:
        """Everything that the next round depends on, or why the envs cannot be saved."""
        own = {"step": self.step, "exploration": self.exploration.state_dict()}
        return own | self._envs_state() | self.acting.other_players.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """If the envs cannot go on where they were, all of them start new episodes."""
        self.step = state["step"]
        self.exploration.load_state_dict(state["exploration"])
        self.acting.other_players.load_state_dict(state)
        self.inexact = self._restore_envs(state)

    def _envs_state(self) -> dict[str, Any]:
        if self._lent:
            return self._lent
        if self._is_in_a_round or self._is_saving:
            return self._after_a_failure()
        self.start()
        self._is_saving, reason = True, None
        try:
            envs = to_plain(self.envs.state_dict())
        except CannotRestore as error:
            reason = str(error)
        except TypeError as error:
            reason = f"in the env's state_dict(), {error}"
        self._is_saving = False
        if reason:
            return {"cannot_restore_because": reason}
        self._last_saved = self.step, copy.deepcopy(envs)
        return {
            "cannot_restore_because": None,
            "envs": envs,
            "episode_start": self._player.episode_start.tolist(),
            "tally": self._tally.state_dict(),
            "carry": self.acting.carry,
        }

    def _after_a_failure(self) -> dict[str, Any]:
        """The envs cannot be asked. An earlier state still has what outlasts an episode."""
        kept = (
            f"an env failed. What they keep between episodes is from step {self._last_saved[0]:,}"
        )
        return {"cannot_restore_because": kept, "earlier": self._last_saved}

    def _restore_envs(self, state: dict[str, Any]) -> Inexact | None:
        self._lent = None
        self.acting.other_players.join_games()
        self.envs.core.advance(self.step / self.scheduled_steps if self.scheduled_steps else 0.0)
        try:
            if reason := state["cannot_restore_because"]:
                self._last_saved = copy.deepcopy(state.get("earlier", self._last_saved))
                if "earlier" in state and state["earlier"][1]:
                    self.envs.restore(from_plain(state["earlier"][1]))
                raise CannotRestore(reason)
            self._last_saved = self.step, copy.deepcopy(state["envs"])
            self._player.obs = self.envs.restore(from_plain(state["envs"]))
        except CannotRestore as error:
            self._start_episodes()
            return Inexact(str(error), episodes_restarted=True)
        self._player.episode_start[:] = state["episode_start"]
        self._tally.load_state_dict(state["tally"])
        self.acting.carry.copy_(state["carry"])
        return Inexact(doubt) if (doubt := self.envs.core.doubt) else None

    def _start_episodes(self) -> None:
        """From seeds that the run has not used."""
        self._player.episode_start[:] = True
        self.acting.forget()
        self.acting.other_players.join_games()
        self._tally.restart()
        self._player.obs = self.envs.reset(self.seeds.integers(self._instances, "envs", self.step))
        if isinstance(core := self.envs.core, BatchedEnvs) and core.staggers:
            core.stagger(self.seeds.integers(1, "stagger", self.step)[0])
            self._tally.disown()
