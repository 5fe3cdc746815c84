"""Steps several envs one after another in this process.

Gymnasium's own vector does not copy an episode's last observation, and takes an info's dtype from
the first env that reports it. Both corrupt training silently.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from rltrain.envs.layers import layers_of
from rltrain.envs.masks import MaskSource
from rltrain.envs.restore import own_state
from rltrain.envs.restore.checksums import StateChecksums, state_checksums
from rltrain.envs.schedule import ScheduledAttributes
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.columns import as_cost
from rltrain.envs.vector.interface import (
    ENV_ERRORS,
    NEXT_EPISODE,
    StepResult,
    episode_seed,
    step_arrays,
    step_layout,
)
from rltrain.envs.wrappers.adapters import OLD_API
from rltrain.errors import BadInput, EnvFailure, Notify, ignore
from rltrain.spaces.actions import describe_actions, require_a_choice
from rltrain.spaces.describing import describe_observations, with_choice
from rltrain.spaces.observations import (
    MASK,
    Arrays,
    OddMask,
    Part,
    as_mask,
    without_tensors,
)
from rltrain.spaces.sets import BadItems

_MALFORMED = LookupError, TypeError, ValueError, OverflowError
_UNSTORABLE = (*_MALFORMED, RuntimeError)  # that one comes from a tensor with a gradient
_LARGEST = np.finfo(np.float32).max  # a round stores any more as infinity
_NUMBERS = frozenset([float, int, np.float64, np.float32])


class SerialEnvs:
    """Single envs, each of which is reset only for an episode that is then played."""

    def __init__(
        self,
        envs: Sequence[gym.Env],
        options: EnvOptions,
        context: EnvContext | None = None,
        notify: Notify = ignore,
        first_number: int = 0,
        make_again: Callable[[int], gym.Env] | None = None,
    ) -> None:
        """`first_number` is what messages call `envs[0]`. `make_again` takes such a number."""
        self.envs, self.count, self.device = list(envs), len(envs), None
        self._context = context or EnvContext()
        self._seed_bits, self._make_again = options.seed_bits, make_again
        self.progress, self._schedule = self._context.progress, options.schedule
        self._scheduled = [ScheduledAttributes(x, self._schedule) for x in envs if self._schedule]
        self._early: dict[int, tuple[int, float, Any]] = {}  # resets that are yet to be played
        self._cost_key, self._first_number = options.cost_key, first_number
        self._pulse: Any = [0]
        self._reads_masks = options.action_mask is not False
        self._keys = [0] * self.count  # of the episodes that the envs are in
        self.actions = describe_actions(envs[0].action_space)
        keys = options.privileged, options.max_items, options.sets
        shown = describe_observations(envs[0].observation_space, notify, *keys)
        shown = with_choice(shown, self.actions, options.action_of)
        self._masks, *others = (
            MaskSource(options.action_mask, env, shown, self.actions, partial(self._first_info, i))
            for i, env in enumerate(envs[: len(options.specs())])
        )
        self.observations = self._masks.observations
        if any(other.observations != self.observations for other in others):
            raise BadInput(
                "Only some tasks have an action mask. Give each of them one, or set "
                "env.action_mask=false."
            )
        self._shapes_checked, self._checks_values = False, options.restarts > 0
        self.write_to(step_arrays(self.observations, self.count))

    def write_to(self, arrays: Mapping[Any, np.ndarray]) -> None:
        """Put the results of each step and reset in these arrays, and count them in any `pulse`."""
        self._result, self._costs = StepResult.of(arrays), arrays["cost"]
        for name in step_layout(self.observations, 0):  # a failed worker's values may be there
            arrays[name][:] = 0
        self._pulse = arrays["pulse"].data if "pulse" in arrays else self._pulse
        self.obs, next_obs = self._result.obs, self._result.next_obs
        parts = self.observations.own_parts()
        self._next_obs = [(_picker(part), next_obs[key]) for key, part in parts.items()]
        self._moving = [(rows, next_obs[key]) for key, rows in self.obs.items()]
        self._is_one_array = len(next_obs) == 1 and not self._next_obs[0][0]

    def reset(self, seeds: Sequence[int], progress: Sequence[float] = ()) -> Arrays:
        """Start the episodes with these keys, each at its own `progress` if that is given."""
        for index, key in enumerate(seeds):
            self._keys[index] = key
            self._reset(index, progress[index] if progress else self.progress)
        return self._result.obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        """Step every env and reset those that end, or step `only` some and reset none."""
        result = self._result
        if result.last_infos:
            result.last_infos, result.terminated[:], result.truncated[:] = {}, False, False
        if result.cost is not None:
            result.cost[:] = 0.0
        self._step_each(self.actions.for_envs(actions), range(self.count) if only is None else only)
        if only is None:
            for rows, next_rows in self._moving:
                rows[:] = next_rows
            for index in result.last_infos:
                self._keys[index] += NEXT_EPISODE
                try:
                    self._reset(index, self.progress)
                except BadItems:
                    raise
                except BadInput as error:  # it has worked before
                    message = str(error).removesuffix(OLD_API).strip()
                    raise EnvFailure(f"{self._name(index)} failed in reset(): {message}") from None
        else:  # an ended env keeps an observation that can still be acted on
            going = [index for index in only if index not in result.last_infos]
            for rows, next_rows in self._moving:
                rows[going] = next_rows[going]
        if self._checks_values:
            self._check_values({"reward": result.reward, "cost": self._costs, **result.next_obs})
            if self._reads_masks and MASK in self.obs:
                require_a_choice(self.actions, self.obs[MASK], self._first_number)
        return result

    def checksums(self) -> list[StateChecksums]:
        """For each env, checksums of its attributes."""
        return [state_checksums(env) for env in self.envs]

    def rewind(self) -> None:
        """Replace the envs by new ones, if they may have kept something from their episodes."""
        offers_state = any(map(own_state.is_offered, layers_of(self.envs[0])))
        if self._make_again and (self._context.remembers or offers_state):
            self._early.clear()
            for index, env in enumerate(self.envs):
                env.close()
                self.envs[index] = self._make_again(self._first_number + index)
                if self._schedule:
                    self._scheduled[index] = ScheduledAttributes(self.envs[index], self._schedule)

    def own_states(self) -> list[Any]:
        """For each env, the state that it offers, or None."""
        return [own_state.read(env) for env in self.envs]

    def load_own_states(self, states: Sequence[Any]) -> None:
        """Load what `own_states` gave."""
        for env, state in zip(self.envs, states, strict=True):
            if state is not None:
                own_state.load(env, state)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _step_each(self, own_actions: Sequence[Any], indices: Sequence[int]) -> None:
        envs, rewards, cost_key, pulse = self.envs, self._result.reward, self._cost_key, self._pulse
        rows = self._next_obs[0][1] if self._is_one_array and self._shapes_checked else None
        for index in indices:
            pulse[0] += 1
            try:
                returned: Any = envs[index].step(own_actions[index])
            except ENV_ERRORS as error:
                self._raise(index, "step", error)
            try:
                obs, reward, terminated, truncated, info = returned
                is_usual = type(reward) in _NUMBERS and cost_key not in info
                if is_usual and rows is not None and not (terminated or truncated):
                    rows[index], rewards[index] = obs, reward  # all that `_store` would change
                else:
                    self._store(index, obs, reward, terminated, truncated, info)
            except _UNSTORABLE:
                self._store_converted(index, returned)

    def _check_values(self, columns: Arrays) -> None:
        """Without restarts, the trainer does this once for a whole round."""
        for name, rows in self.observations.without_padding(columns).items():
            if rows.dtype.kind == "f" and not (fits := abs(rows) <= _LARGEST).all():
                index = int(np.nonzero(~fits)[0][0])
                what = name if name in ("reward", "cost") else f"observation {name!r}"
                raise EnvFailure(f"{self._name(index)} gave NaN or infinity in its {what}.")

    def _store_converted(self, index: int, returned: Any) -> None:
        """The slow way, for tensors that NumPy does not take as they are."""
        try:
            self._store(index, *without_tensors(returned))
        except _MALFORMED as error:
            if isinstance(error, OddMask | BadItems):
                raise
            cost = f" and any info[{self._cost_key!r}]" if self._context.needs_cost else ""
            raise EnvFailure(
                f"{self._name(index)}'s step() should return (observation, reward, terminated, "
                "truncated, info), with an observation in its space and with numbers for the "
                f"reward{cost}. It returned {returned!r:.300} ({error})."
            ) from None

    def _store(
        self, index: int, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        result = self._result
        if not self._shapes_checked:  # once: a row of another shape may broadcast silently
            self.observations.flatten(obs)
            self._shapes_checked = True
        for pick, rows in self._next_obs:
            rows[index] = pick(obs) if pick else obs
        # A slice is slower than an index, but takes an array of one number.
        result.reward[index if isinstance(reward, float) else slice(index, index + 1)] = reward
        result.terminated[index if terminated is False else slice(index, index + 1)] = terminated
        result.truncated[index if truncated is False else slice(index, index + 1)] = truncated
        if self._cost_key in info:
            costs, cost = self._costs, info[self._cost_key]
            if isinstance(cost, float):
                result.cost, costs[index] = costs, cost
            elif (number := as_cost(cost)) is not None:
                result.cost, costs[index] = costs, number
            elif self._context.needs_cost:  # this raises, or gives a NaN that a later check finds
                result.cost, costs[index] = costs, cost
        if terminated or truncated:
            result.last_infos[index] = {key: _last_value(value) for key, value in info.items()}
        if self._masks.outside:  # an env need not have one when it has terminated
            mask = terminated or self._masks.read_row(self.envs[index], info)
            result.next_obs[MASK][index] = mask

    def _first_info(self, index: int) -> dict[str, Any]:
        """The info of an env's first reset, whose episode is kept to be played."""
        seeds = self._context.first_seeds
        self._keys[index] = key = seeds[self._first_number + index] if seeds else 0
        obs, info = self._start(index, self.progress)
        self._early[index] = key, self.progress, (copy.deepcopy(without_tensors(obs)), info)
        return info

    def _reset(self, index: int, progress: float) -> None:
        early = self._early.pop(index, None)
        if early and early[:2] == (self._keys[index], progress):
            obs, info = early[2]
        else:
            obs, info = self._start(index, progress)
        for key, row in self.observations.flatten(obs).items():
            self._result.obs[key][index] = row[0]
        if self._masks.outside:
            self._result.obs[MASK][index] = self._masks.read_row(self.envs[index], info)
        if self._checks_values:
            self._check_values(self.obs)

    def _start(self, index: int, progress: float) -> tuple[Any, dict[str, Any]]:
        self._pulse[0] += 1
        try:
            if self._scheduled:
                self._scheduled[index].set(progress)
            result = self.envs[index].reset(seed=episode_seed(self._keys[index], self._seed_bits))
        except ENV_ERRORS as error:
            self._raise(index, "reset", error)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise BadInput(f"The env's reset() should return (observation, info). {OLD_API}")
        return result

    def _raise(self, index: int, method: str, error: BaseException) -> NoReturn:
        if isinstance(error, BadInput):
            raise error
        raise EnvFailure(f"{self._name(index)} raised an error in {method}().") from error

    def _name(self, index: int) -> str:
        return f"Env {self._first_number + index}"


def _picker(part: Part) -> Callable[[Any], Any] | None:
    """What takes the part from a raw observation, unless that is the part itself."""
    if part.kind == "mask":
        return lambda obs: as_mask(part.pick(obs))
    return None if part.is_whole else part.pick


def _last_value(value: Any) -> Any:
    return without_tensors(value) if hasattr(type(value), "requires_grad") else value
