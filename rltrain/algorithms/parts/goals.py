"""Joins hindsight replay to the run's env, which judges the new goals."""

from typing import Any

import numpy as np
import torch

from rltrain.algorithms.interface import OffPolicyOptions, Setup
from rltrain.data.hindsight import EPISODE_LAYOUT, EpisodeIndex, Hindsight
from rltrain.data.replay import Column
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import SamplerSetup
from rltrain.envs.goals import GoalJudge, has_goals
from rltrain.errors import BadInput
from rltrain.spaces.observations import ACHIEVED_GOAL, DESIRED_GOAL, PREVIOUS_REWARD, TASK

_CHECKED_ROUNDS = 100


class Goals:
    """Gives a replay the `column` and the `stage` that `algo.hindsight` needs."""

    episodes: EpisodeIndex

    def __init__(self, options: OffPolicyOptions, setup: Setup) -> None:
        _check_hindsight(options, setup)
        assert setup.env
        self._options, self._notify, self._judge = options.goals, setup.notify, GoalJudge(setup.env)
        self._is_stacked = bool(setup.observations.parts[DESIRED_GOAL].stack)
        self._unchecked = _CHECKED_ROUNDS
        self.column = Column(EPISODE_LAYOUT, self._count)
        endings = "recomputed"
        if not self._judge.knows_endings:
            endings = "inferred, as the env has no compute_terminated"
        share, strategy = options.goals.share, options.goals.strategy
        setup.describe("goals", f"{share:.0%} are {strategy} ones; terminations are {endings}")

    def stage(self, setup: SamplerSetup) -> Hindsight:
        self.episodes = EpisodeIndex(setup.replay.slots, setup.replay.envs, setup.gamma.device)
        return Hindsight(setup, self._options, self.episodes, self._judge)

    def state_dict(self) -> dict[str, Any]:
        return self.episodes.state_dict() | self._judge.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes.load_state_dict(state)
        self._judge.load_state_dict(state)

    def _count(self, rollout: Rollout) -> torch.Tensor:
        if self._unchecked or not self._judge.knows_endings:
            self._judge_round(rollout)
        return self.episodes.count(rollout)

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
