"""Plays many rounds of one step as one *stretch*, with the learning between its steps.

With a small network, the Python around each round would take as long as its update. So the
learning of a whole stretch is planned on a `Tape`, and episodes are scored afterwards. No result
changes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Protocol

import numpy as np
import torch

from rltrain.algorithms.parts.exploration import Sampling
from rltrain.collecting.fused import FusedCollector
from rltrain.collecting.interface import Collector
from rltrain.collecting.rounds import Decision
from rltrain.collecting.stepped import SteppedCollector
from rltrain.compile.tape import Copies, Setting, Tape
from rltrain.data.episodes import Episode, Totals, add_totals
from rltrain.data.rollout import Rollout
from rltrain.envs.checks.faults import quick_check
from rltrain.envs.vector.interface import VectorEnv
from rltrain.spaces.observations import Arrays

LONGEST_STRETCH = 128  # steps

Learn = Callable[[Rollout, float], None]  # takes a round, and the run's progress before it


class PlaysStretches(Collector, Protocol):
    envs: VectorEnv
    rollout: Rollout  # has the episodes of the latest stretch

    def play_stretch(self, progresses: Sequence[float], learn: Learn) -> None:
        """Play a round at each of these `progresses` of the run, and `learn` from it at once.

        If that fails, `step` is after the last round that has been learned from.
        """


class StretchCollector(SteppedCollector):
    """Python steps the envs. Between two steps, one native call stores, learns and acts.

    Its `rollout_steps` is the longest stretch. `collect` still gives a round of one step.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        buffer, steps = self._buffer, range(self._buffer.steps)
        self._rounds = [buffer.upload().at_step(t) for t in steps]
        self._are_sound = [quick_check(buffer, self.envs.observations, t) for t in steps]
        self._steps, self.rollout = 1, self._rounds[0]

    def collect(self, progress: float = 0.0) -> Rollout:
        self._steps = 1
        super().collect(progress)
        return self.rollout

    def play_stretch(self, progresses: Sequence[float], learn: Learn) -> None:
        self.begin_round(progresses[0])
        started, tape, acting, player = perf_counter(), Tape(), self.acting, self._player
        with tape.planning():  # a part learns from one step, and acts for the next
            for rollout, progress in zip(self._rounds, progresses, strict=False):
                acting.program()
                tape.end_part()
                learn(rollout, progress)
            tape.end_part()
        drawn = (self.exploration.noise(player.episode_start, each) for each in progresses)
        noises = drawn if self.exploration.follows_episodes() else iter(list(drawn))

        def require_sound(t: int) -> None:
            if not self._are_sound[t]():
                self._check_round()

        def act(t: int, obs: Arrays) -> Decision:
            if t:
                require_sound(t - 1)
            acting.send(obs, next(noises))
            tape.run()
            return acting.decision

        self._steps = len(progresses)
        try:
            with self._blaming_a_diverged_policy():
                in_envs = player.play(range(self._steps), act, self._schedule())["envs"]
            require_sound(self._steps - 1)
            tape.run()
            self.seconds = _shares(started, in_envs)
            self._is_in_a_round = False
        finally:
            tape.abandon()
            self._steps = max(tape.parts_done - 1, 0)
            player.ends = [end for end in player.ends if end[0] < self._steps]
            self._finish_round()


def can_plan_steps(envs: VectorEnv, exploration: Sampling) -> bool:
    """Whether Python has nothing to look at between the steps of a torch env."""
    kinds = {part.kind for part in envs.observations.parts.values()}
    return not (exploration.follows_episodes() or kinds & {"mask", "discrete"})


class FusedStretchCollector(FusedCollector):
    """For a torch env, whose steps are on the tape too. So a whole stretch is one native call."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rollout, self._is_sound = self._buffer.upload(), torch.ones((), dtype=torch.bool)
        self._next_starts = torch.zeros_like(self.rollout.episode_start)
        self._run_finish = self.compiler.add(self.finish_step)
        self._all_draws = torch.stack([self._draws[0]] * LONGEST_STRETCH)
        self._inputs = Setting([self._noise.array, self._draws.numpy()])
        self._kept = {
            path: np.stack([staged.array] * LONGEST_STRETCH)
            for path, staged in self._results.items()
        }
        self._keeps = [
            Copies(*((self._kept[path][t], x.array, None) for path, x in self._results.items()))
            for t in range(LONGEST_STRETCH)
        ]

    def play_stretch(self, progresses: Sequence[float], learn: Learn) -> None:
        started, count, player = perf_counter(), len(progresses), self._player
        self.begin_round(progresses[0])
        if not self._draw_for_the_env(self._all_draws[:count], calls=count):
            learn(self.collect(progresses[0]), progresses[0])
            return
        self._take_observations()
        self._next_starts.numpy()[:] = player.episode_start
        tape, draws, all_draws = Tape(runs_alone=True), self._draws.numpy(), self._all_draws.numpy()
        is_sound = self._is_sound.numpy()
        with tape.planning():
            for t, progress in enumerate(progresses):
                self._noise.array[0] = self.exploration.noise(player.episode_start, progress)
                draws[0] = all_draws[t]
                for step in (self._inputs.note, self._run, self._run_finish, self._keeps[t]):
                    step()
                tape.halt_unless(is_sound)
                learn(self.rollout, progress)
                tape.end_part()
        with self._scoring(tape):
            is_whole = tape.run(count)
        if not is_whole:
            self._check_round()
        self.seconds, self._is_in_a_round = _shares(started, in_envs=0.0), False

    @torch.no_grad()
    def finish_step(self) -> None:
        """Store the step's reward and flags, and see whether all of it is finite. Runs compiled."""
        rollout, results = self.rollout, {path[0]: x.tensor for path, x in self._results.items()}
        for name in ("reward", "terminated", "truncated"):
            getattr(rollout, name).copy_(results[name])
        rollout.episode_start.copy_(self._next_starts)
        self._next_starts.copy_(results["ended"])
        columns = [*rollout.obs.values(), *rollout.next_obs.values(), rollout.sample]
        finite = [x.float().isfinite().all() for x in (*columns, rollout.reward)]
        self._is_sound.copy_(torch.stack(finite).all())

    @contextmanager
    def _scoring(self, tape: Tape) -> Iterator[None]:
        """Afterwards, score the steps that the tape has learned from. Most only add rewards."""
        try:
            yield
        finally:
            tape.abandon()
            count, first, episodes, totals = tape.parts_done, 0, list[Episode](), Totals()
            has_info = any(path[0] == "info" for path in self._kept)
            is_eventful = np.array(self._kept["ended",][:count, 0].any(1) | has_info)
            is_eventful[-1:] = True
            last_reward = self.rollout.reward.clone()
            for t in np.flatnonzero(is_eventful).tolist():
                self._tally.add_steps(self._kept["reward",][first:t, 0].astype(float), None)
                self.step, first = self.step + (t - first) * self._stride, t + 1
                self.begin_round(0.0)
                self._store(0, {path: rows[t, 0] for path, rows in self._kept.items()})
                self._finish_round()
                episodes += self.rollout.episodes
                add_totals(totals, self.rollout.totals)
            self.rollout.episodes[:] = episodes
            self.rollout.totals.update(totals)
            self.rollout.reward.copy_(last_reward)  # of a step that has failed, for its message


def _shares(started: float, in_envs: float) -> dict[str, float]:
    """One call learns and acts, so the two cannot be told apart."""
    return {"envs": in_envs, "acting": 0.0, "update": perf_counter() - started - in_envs}
