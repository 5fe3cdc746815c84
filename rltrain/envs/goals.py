"""Goal envs: their observation holds the goal, and they can score a step under any other goal."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rltrain.envs.single import env_makers
from rltrain.envs.spec import EnvOptions
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.observations import ACHIEVED_GOAL, DESIRED_GOAL, Observations

HINT = "this is a goal env, which algo=sac algo.hindsight=true may learn in far fewer steps"
_TRIAL_ROWS = 7


def has_goals(observations: Observations) -> bool:
    """Whether the observation has an achieved goal and a desired one, of the same kind."""
    goals = [observations.parts.get(key) for key in (ACHIEVED_GOAL, DESIRED_GOAL)]
    forms = [(goal.shape, goal.dtype) if goal and not goal.items else None for goal in goals]
    return forms[0] is not None and forms[0] == forms[1]


class GoalJudge:
    """Asks one more env of each task what steps would have given under other goals.

    Without `compute_terminated`, it learns from real steps whether a goal ends an episode: it does
    if some ending has earned more than any step after which an episode went on.
    """

    def __init__(self, options: EnvOptions) -> None:
        makers = env_makers(options)
        if makers[0].batched:
            raise BadInput(
                "algo.hindsight calls a single env's compute_reward, which a vector env lacks. "
                "Name a factory that makes one env: env=./file.py:make_env"
            )
        self._methods: list[tuple[_Method, _Method | None]] = []
        for maker in makers:
            env = maker.make()
            weakref.finalize(self, env.close)
            if not env.has_wrapper_attr("compute_reward"):
                raise BadInput(
                    "algo.hindsight needs the env's method compute_reward(achieved_goal, "
                    "desired_goal, info), to score a step under another goal. Add it."
                )
            env.reset(seed=0)
            ends = env.has_wrapper_attr("compute_terminated")
            ending = _Method(env, "compute_terminated") if ends else None
            self._methods.append((_Method(env, "compute_reward"), ending))
        self.knows_endings = all(ending for _, ending in self._methods)
        # For each task, the highest reward of a step that went on, and of one that terminated.
        self._highest = np.full((len(makers), 2), -np.inf, np.float32)

    def watch(self, rewards: np.ndarray, terminated: np.ndarray, tasks: np.ndarray) -> None:
        """Take note of real steps, with the `rewards` that this judge gives them."""
        np.maximum.at(self._highest, (tasks.astype(int), terminated.astype(int)), rewards)

    def __call__(
        self, achieved: np.ndarray, desired: np.ndarray, tasks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's reward, and whether its goal ends the episode."""
        rewards, endings = np.zeros(len(tasks), np.float32), np.zeros(len(tasks), bool)
        for task, (reward, ending) in enumerate(self._methods):
            if (own := tasks == task).any():
                goals = achieved[own], desired[own]
                rewards[own] = reward(*goals)
                if ending:
                    endings[own] = ending(*goals)
                else:
                    going_on, ended = self._highest[task]
                    endings[own] = (ended > going_on) & (rewards[own] > going_on)
        if not np.isfinite(rewards).all():
            raise RunFailure("The env's compute_reward gave NaN or infinity for a new goal.")
        return rewards, endings

    def state_dict(self) -> dict[str, Any]:
        return {"highest": self._highest.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._highest[:] = state["highest"]


class _Method:
    """One method of a goal env. It gets all rows at once only if a trial shows that it can."""

    def __init__(self, env: Any, name: str) -> None:
        self._name = name
        self._method: Callable[..., Any] = env.get_wrapper_attr(name)
        self._space = space = copy.deepcopy(env.observation_space[DESIRED_GOAL])
        space.seed(0)
        achieved, desired = (np.array([space.sample() for _ in range(_TRIAL_ROWS)]) for _ in "ab")
        achieved[::2] = desired[::2]
        try:
            expected = self._by_row(achieved, desired)
        except Exception as error:
            raise BadInput(
                f"The env's {name}(achieved_goal, desired_goal, info) raised {error!r}. It should "
                "give one number from the goals alone, because algo.hindsight has an empty info."
            ) from error
        try:
            at_once = self._at_once(achieved, desired)
            self._takes_rows = at_once.shape == expected.shape and np.allclose(at_once, expected)
        except Exception:  # it was written for one row
            self._takes_rows = False

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        shape, dtype = (-1, *self._space.shape), self._space.dtype
        goals = (rows.reshape(shape).astype(dtype) for rows in (achieved, desired))
        try:
            return self._at_once(*goals) if self._takes_rows else self._by_row(*goals)
        except Exception as error:
            raise RunFailure(f"The env raised an error in {self._name}().") from error

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {}, object)
        return np.asarray(self._method(achieved, desired, infos), float)

    def _by_row(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        results = [self._method(*goals, {}) for goals in zip(achieved, desired, strict=True)]
        return np.array(results, float).reshape(len(achieved))
