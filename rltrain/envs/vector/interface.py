"""What a vector of envs offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rltrain.data.episodes import ManyEnds
from rltrain.errors import BadInput
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import MASK, Arrays, Observations, as_array, as_tensor
from rltrain.system.shared_memory import Layout

ENV_ERRORS = Exception, SystemExit  # some simulators call sys.exit() when they lose a connection
NEXT_EPISODE = 2**32  # an episode's key is this much more than that of the env's episode before


class CannotRestore(Exception):
    """The envs cannot be brought back to where they were. The message says why."""


class TooManyInstances(BadInput):
    """One instance of the env could be made, and a further one could not."""

    @classmethod
    def after(cls, cause: object) -> "TooManyInstances":
        """The error, with the ways out."""
        return cls(
            f"One instance of the env was made, but a further one raised {cause}. If only one can "
            "exist, set env.num_envs=1, and evaluation will take turns on it. If each needs a "
            "process of its own, set env.isolate=true."
        )


@dataclass(slots=True)
class GameStep:
    """What the scores need of one step of each game."""

    reward: np.ndarray
    cost: np.ndarray | None
    last_infos: dict[int, dict[str, Any]]  # by game, for the episodes that ended
    broken: Sequence[int] = ()  # the games that failed
    present: None = None  # a game takes every step


@dataclass(slots=True)
class StepResult:
    """One step of every env. The arrays are valid until the next step."""

    next_obs: Arrays  # what the step led to: an episode's true last observation if it ended
    obs: Arrays  # what to act on now: the first observation of a new episode if it ended
    reward: np.ndarray
    cost: np.ndarray | None  # None until an env has reported one
    terminated: np.ndarray  # for learning; without an entry in `last_infos` the episode goes on
    truncated: np.ndarray
    last_infos: dict[int, dict[str, Any]]  # by env, for the episodes that ended
    training_reward: np.ndarray | None = None  # if it is not the reward that scores count
    present: np.ndarray | None = None  # false where an env spent the step on its reset
    of_games: GameStep | None = None  # where rows are agents, an episode is that of a whole game
    broken: Sequence[int] = ()  # the envs that failed and were made anew; their rows are absent
    many_ends: ManyEnds | None = None  # if `last_infos` has only some of the episodes that ended
    guessed: np.ndarray | None = None  # time-outs whose `next_obs` is the observation before
    log: Mapping[str, float] | None = None  # what a batched env reports of all its envs together

    @classmethod
    def of(cls, arrays: Mapping[Any, np.ndarray]) -> "StepResult":
        """A result in arrays that have a `step_layout`. It has no cost yet."""
        next_obs, obs = group(arrays, "next_obs"), group(arrays, "obs")
        flags = arrays["terminated"], arrays["truncated"]
        return cls(next_obs, obs, arrays["reward"], None, *flags, {})

    def break_off(self, envs: list[int]) -> None:
        """Leave out the step of these failed envs, whose `obs` is of new episodes by now."""
        assert self.present is not None
        self.broken = [*self.broken, *envs]
        for column in (self.present, self.reward, self.terminated, self.truncated):
            column[envs] = 0
        for key, rows in self.next_obs.items():
            rows[envs] = self.obs[key][envs]

    def scored(self) -> "StepResult | GameStep":
        """The step with a row for each instance of the env."""
        return self.of_games or self

    def starting(self) -> list[int]:
        """The envs whose `obs` is the first of an episode, or is about to be replaced by that."""
        absent = [] if self.present is None else np.flatnonzero(~self.present).tolist()
        ended = np.flatnonzero(self.many_ends.ended).tolist() if self.many_ends else self.last_infos
        return [*ended, *absent]


class Envs(Protocol):
    """Envs that reset in the step in which their episode ends, or else in an absent step."""

    count: int
    observations: Observations
    actions: Actions
    device: Any  # the torch device of its observations and actions, or None for arrays

    def reset(self, seeds: Sequence[int]) -> Arrays:
        """Start an episode for each seed. With too few, the other envs may be left alone."""

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        """Take one action in each env.

        With `only`, the other envs may be left alone, and their results mean nothing. An env whose
        episode ends may then be left alone too, since the caller will reset it.
        """

    def close(self) -> None: ...


class Core(Protocol):
    """What the innermost vector offers, whatever is wrapped around it."""

    absent_rows: bool  # its results have `present`
    doubt: str | None  # why the latest `restore` may not have been exact, although it went on

    def advance(self, progress: float) -> None:
        """Move `env.schedule` to this share of the run, for the episodes that start from now."""

    def rewind(self) -> None:
        """Forget the episodes so far, so that one evaluation does not change the next."""


class VectorEnv(Envs, Protocol):
    """The envs of a run, which can be saved and restored."""

    core: Core

    def state_dict(self) -> dict[str, Any]:
        """Arrays, tensors and plain data. May raise `CannotRestore`."""

    def restore(self, state: dict[str, Any]) -> Arrays:
        """Go back to mid-episode and return what to act on, or raise `CannotRestore`."""

    def arrays(self) -> Arrays:
        """What to act on, and all else that its wrappers keep, as the live arrays.

        Each has its rows in the order of the envs, so an actor can take over some of them.
        """


def step_layout(observations: Observations, count: int) -> Layout:
    """The arrays of a `StepResult`. Those of the observations are named like `("obs", KEY)`."""
    layout: Layout = {
        (name, key): ((count, *part.shape), part.dtype)
        for name in ("obs", "next_obs")
        for key, part in observations.parts.items()
    }
    layout |= dict.fromkeys(["reward", "cost"], ((count,), float))
    return layout | dict.fromkeys(["terminated", "truncated"], ((count,), bool))


def step_arrays(observations: Observations, count: int) -> dict[Any, np.ndarray]:
    return {name: np.zeros(*form) for name, form in step_layout(observations, count).items()}


def group(arrays: Mapping[Any, Any], name: str) -> dict[Any, Any]:
    """The arrays that are named `(name, key)`, by their key."""
    return {x[1]: array for x, array in arrays.items() if isinstance(x, tuple) and x[0] == name}


def random_actions(envs: Envs, obs: Arrays, generator: np.random.Generator) -> Any:
    """Actions that `obs` allows, for trying the envs out."""
    mask = as_array(obs[MASK]) if MASK in obs else None
    actions = envs.actions.random(generator, envs.count, mask)
    actions = actions.astype(np.float32) if actions.dtype.kind == "f" else actions
    return actions if envs.device is None else as_tensor(actions, envs.device)


def episode_seed(key: int, bits: int = 32) -> int:
    """Every episode has a seed of its own, so it can be played again without those before.

    An env's first key is its seed. Later ones are mixed down as in SplitMix64. With 31 `bits`
    a seed fits the signed integer of a simulator that is written in C.
    """
    if key < NEXT_EPISODE:
        return key % 2**bits
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        key = (key ^ key >> shift) * factor % 2**64
    return (key ^ key >> 31) % 2**bits
