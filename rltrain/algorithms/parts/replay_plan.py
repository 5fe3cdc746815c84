"""From the `algo` keys to a replay's sampler, and to what is done with each batch after it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rltrain.algorithms.interface import OffPolicyOptions, Setup
from rltrain.data import prioritized
from rltrain.data.batch import Batch
from rltrain.data.hindsight import EPISODE, EpisodeIndex, Hindsight
from rltrain.data.replay import Column
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import Sampler, SamplerSetup, Uniform
from rltrain.data.sequences import Sequences
from rltrain.envs.goals import GoalJudge, has_goals
from rltrain.envs.user_code import find_target, invoke
from rltrain.errors import BadInput
from rltrain.runtime.state import Stateful
from rltrain.spaces.observations import ACHIEVED_GOAL, DESIRED_GOAL, PREVIOUS_REWARD, TASK

COST = "@cost"  # the column of a run with a cost limit
_USUAL_CONTEXT = 16
_CHECKED_ROUNDS = 100


class ReplayPlan:
    """Checks the keys that shape a replay's batches, and makes the parts that they ask for.

    A sampler chooses steps. A *stage* then reworks its batch, for hindsight or for memory.
    """

    def __init__(self, options: OffPolicyOptions, setup: Setup) -> None:
        if options.prioritized and options.sampler:
            raise BadInput("algo.prioritized is a sampler itself. Leave it or algo.sampler out.")
        self._options, self._setup = options, setup
        self._context = _context_length(options) if setup.network.memory else 1
        self._goals = _Goals(options, setup) if options.hindsight else None
        asked = getattr(find_target(options.sampler), "columns", {}) if options.sampler else {}
        self.columns: dict[str, Column] = dict(asked)
        self.state: dict[str, Stateful] = {}  # of the stages, once they are made
        self.stages: list[Callable[[Batch], Batch]] = []
        if options.limit():
            self.columns[COST] = Column(([], torch.float32), lambda rollout: rollout.cost, True)
        if self._goals:
            self.columns[EPISODE] = EpisodeIndex.column(self._goals.count)

    def bytes_beside(self, slots: int) -> int:
        """The memory that its parts take beside a replay of that many slots."""
        each = prioritized.BYTES_PER_SLOT if self._options.prioritized else 0
        return math.ceil(slots * (each + (EpisodeIndex.BYTES_PER_SLOT if self._goals else 0)))

    def make(self, setup: SamplerSetup) -> Sampler:
        """Make the sampler, and fill in `stages` and `state`."""
        options = self._options
        setup = replace(setup, batch_size=setup.batch_size // self._context)
        sampler = self._sampler(setup)
        if self._goals:
            self.stages.append(self._goals.stage(setup))
            self.state["episodes"] = self._goals
        if self._setup.network.memory:
            self.stages.append(Sequences(setup, self._context, options.burn_in))
        if self.stages and options.sampler and sampler.sample().places is None:
            raise BadInput("Hindsight and memory need algo.sampler to give its batch's places.")
        return sampler

    def _sampler(self, setup: SamplerSetup) -> Sampler:
        options = self._options
        if options.prioritized:
            pace = options.rollout_steps, self._setup.compiler
            return prioritized.Prioritized(setup, options.priorities, *pace)
        if options.sampler is None:
            return Uniform(setup)
        sampler = invoke(options.sampler, setup)
        if not callable(getattr(sampler, "sample", None)):
            raise BadInput(
                f"algo.sampler={options.sampler['_target_']} gave a {type(sampler).__name__}. "
                "It should give an object whose method sample() returns a Batch."
            )
        return sampler


class _Goals:
    """Joins hindsight to the run's env."""

    episodes: EpisodeIndex

    def __init__(self, options: OffPolicyOptions, setup: Setup) -> None:
        _check_hindsight(options, setup)
        assert setup.env
        self._options, self._notify, self._judge = options.goals, setup.notify, GoalJudge(setup.env)
        self._is_stacked = bool(setup.observations.parts[DESIRED_GOAL].stack)
        self._unchecked = _CHECKED_ROUNDS
        endings = "recomputed"
        if not self._judge.knows_endings:
            endings = "inferred, as the env has no compute_terminated"
        share, strategy = options.goals.share, options.goals.strategy
        setup.describe("goals", f"{share:.0%} are {strategy} ones; terminations are {endings}")

    def stage(self, setup: SamplerSetup) -> Hindsight:
        self.episodes = EpisodeIndex(setup.replay.slots, setup.replay.envs, setup.gamma.device)
        return Hindsight(setup, self._options, self.episodes, self._judge)

    def count(self, rollout: Rollout) -> torch.Tensor:
        if self._unchecked or not self._judge.knows_endings:
            self._judge_round(rollout)
        return self.episodes.count(rollout)

    def state_dict(self) -> dict[str, Any]:
        return self.episodes.state_dict() | self._judge.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes.load_state_dict(state)
        self._judge.load_state_dict(state)

    def _judge_round(self, rollout: Rollout) -> None:
        """Show the judge how real steps end, and at first compare its rewards with theirs."""
        goals = [rollout.next_obs[ACHIEVED_GOAL], rollout.obs[DESIRED_GOAL]]
        goals = [goal[:, :, -1] for goal in goals] if self._is_stacked else goals
        tasks = rollout.obs.get(TASK, torch.zeros_like(rollout.reward))
        present = np.s_[:] if rollout.present is None else rollout.present.cpu().numpy().ravel()
        achieved, desired, task, paid, terminated, truncated = (
            part.flatten(0, 1).cpu().numpy()[present]
            for part in (*goals, tasks, rollout.reward, rollout.terminated, rollout.truncated)
        )
        rewards = self._judge(achieved, desired, task)[0]
        telling = terminated | ~truncated  # a time limit shows neither an ending nor going on
        self._judge.watch(rewards[telling], terminated[telling], task[telling])
        if not self._unchecked:
            return
        self._unchecked -= 1
        if not np.allclose(rewards, paid, rtol=1e-3, atol=1e-4):
            self._notify(
                "The env's step() and compute_reward() disagree on a reward. Steps with new goals "
                "get compute_reward's, without anything that step() or a wrapper adds to it."
            )


def _check_hindsight(options: OffPolicyOptions, setup: Setup) -> None:
    if not has_goals(setup.observations):
        raise BadInput(
            f"algo.hindsight needs a Dict observation whose {ACHIEVED_GOAL} and {DESIRED_GOAL} "
            f"are arrays of one shape and type, but it is {setup.observations}."
        )
    if setup.network.memory or PREVIOUS_REWARD in setup.observations.parts:
        raise BadInput(
            "algo.hindsight gives each step a goal of its own, which what the policy remembers of "
            "earlier goals and rewards would contradict. Use network=auto without "
            "network.previous_reward; env.frame_stack shows recent observations."
        )
    if options.normalize_reward is True:
        raise BadInput(
            "algo.normalize_reward would scale by the rewards for the env's own goals, which say "
            "nothing of those for algo.hindsight's. Use algo.reward_scale instead."
        )
    if not options.goals.share:
        raise BadInput("algo.goals.share=0 gives no step a new goal. Use algo.hindsight=false.")


def _context_length(options: OffPolicyOptions) -> int:
    size, asked = options.batch_size, options.context_length
    usual = max(length for length in range(1, _USUAL_CONTEXT + 1) if size % length == 0)
    if asked and size % asked:
        raise BadInput(
            f"algo.batch_size={size} counts steps, and should be a multiple of "
            f"algo.context_length={asked}. Use algo.batch_size={math.ceil(size / asked) * asked}."
        )
    return asked or usual
