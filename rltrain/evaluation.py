"""Scores a policy on envs of its own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rltrain.acting import Acting
from rltrain.data.episodes import Episode, EpisodeTally, means
from rltrain.envs.spaces import all_finite
from rltrain.envs.vector import VectorEnv
from rltrain.errors import RunFailure
from rltrain.options import Count, Natural, Options
from rltrain.runtime.seeds import Seeds

Scores = dict[str, Any]  # the fields of `rltrain eval --json`


class EvalOptions(Options):
    every: Natural
    episodes: Natural
    final_episodes: Count
    deterministic: bool
    stop_at: float | None
    length_cap: Count
    env: dict[str, Any]


class CutShort(Exception):
    """A stop was asked for during an evaluation."""


class Evaluator:
    """Each episode has its own seed and is played to its end.

    So every evaluation has the same starts, and short episodes do not crowd out long ones.
    """

    def __init__(
        self,
        envs: VectorEnv,
        acting: Acting,
        seeds: Seeds,
        deterministic: bool,
        length_cap: int,
        notify: Callable[[str], None],
    ) -> None:
        self._envs, self._acting, self._seeds, self._notify = envs, acting, seeds, notify
        self._deterministic, self._length_cap = deterministic, length_cap

    def evaluate(
        self, count: int, *, final: bool, stop: Callable[[], object] = lambda: None
    ) -> Scores:
        """The final evaluation has other starts than the periodic ones."""
        purpose = "final evaluation" if final else "evaluation"
        generator = self._seeds.generator(f"{purpose} noise")
        width, tasks = self._envs.count, self._envs.observations.tasks()
        count = math.ceil(count / tasks) * tasks
        starts = self._seeds.integers(math.ceil(count / width) * width, purpose)
        episodes: list[Episode] = []
        for first in range(0, count, width):
            wanted = min(width, count - first)
            episodes += self._play(starts[first : first + width], wanted, generator, stop)
        if tasks == 1:
            return _scores(episodes)
        by_task = [[each for each in episodes if each["task"] == task] for task in range(tasks)]
        return _scores(episodes) | {"tasks": [_scores(own) for own in by_task]}

    def _play(
        self,
        seeds: list[int],
        wanted: int,
        generator: np.random.Generator,
        stop: Callable[[], object],
    ) -> list[Episode]:
        """One episode from each of the first `wanted` envs."""
        head = self._acting.actor.head
        tally = EpisodeTally(len(seeds), self._envs.observations.tasks())
        ended: dict[int, Episode] = {}
        obs, playing = self._envs.reset(seeds), list(range(wanted))
        for _ in range(self._length_cap):
            if stop():
                raise CutShort
            noise = 0.0 if self._deterministic else head.draw_noise(generator, [len(seeds)])
            outcome = self._envs.step(self._acting(obs, noise)[0], only=playing)
            obs = outcome.obs
            if not all(map(all_finite, (outcome.reward, *outcome.next_obs.values()))):
                raise RunFailure(
                    "An evaluation env gave NaN or infinity in a reward or observation."
                )
            tally.add(outcome.reward, outcome.cost)
            for env, info in outcome.last_infos.items():
                if env in playing:
                    playing.remove(env)
                    ended[env] = tally.finish(env, info)
            if not playing:
                break
        else:
            self._notify(
                f"Evaluation episodes were cut at eval.length_cap={self._length_cap} steps. "
                "Raise it, or give the env a limit with env.max_episode_steps."
            )
        return [ended.get(env) or tally.finish(env, {}) for env in range(wanted)]


def _scores(episodes: list[Episode]) -> Scores:
    mean = means(episodes)
    scores = {
        "episodes": len(episodes),
        "return_mean": mean["return"],
        "return_std": float(np.std([episode["return"] for episode in episodes])),
        "length_mean": mean["length"],
    }
    optional = {"cost_mean": "cost", "success_rate": "success"}
    return scores | {field: mean[name] for field, name in optional.items() if name in mean}
