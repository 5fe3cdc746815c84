"""From a file's arrays to ours, refusing what does not suit the env's spaces."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from rltrain.datasets import screens
from rltrain.datasets.contents import DataSet
from rltrain.envs.vector.interface import Envs, random_actions
from rltrain.errors import BadInput, Notify
from rltrain.spaces.actions import Actions, BoxActions
from rltrain.spaces.describing import leaves
from rltrain.spaces.nesting import leaves_of
from rltrain.spaces.observations import MASK, Arrays, Observations, as_array, as_mask

_ROUNDING = 1e-5  # how far, as a share of its size, an action may lie outside a bound
_FAR = 0.25  # of a Box's width, or if one side is open, of the data's deviation
_REFUSED, _NOTICED = 0.5, 0.05  # shares of the observations that are far outside
_NUMBERS_TO_SAMPLE = 2**22
_STEPS_TO_TRY = 200


@dataclass(frozen=True)
class EnvFacts:
    """What is known of a run's env beyond its spaces."""

    time_limit: int | None = None
    frameskip: int | None = None  # if it shows Atari's screens
    trusts_flags: bool = False  # `check_data=false`


@dataclass(frozen=True)
class Checker:
    """Converts the arrays of one data set. Each has a row for each step, or each observation."""

    name: str
    observations: Observations
    actions: Actions
    env: EnvFacts

    def refuse(self, problem: str) -> NoReturn:
        raise BadInput(f"data={self.name}: {problem}")

    def read_obs(self, raw: Any, rows: int, where: str = "") -> dict[str, np.ndarray]:
        """Each part of `raw`, which is nested as one observation is."""
        parts = self.observations.own_parts()
        names = {k: f"the observation{f' {k!r}' * bool(x.path)}{where}" for k, x in parts.items()}
        obs = {key: self._picked(part.pick, raw, names[key]) for key, part in parts.items()}
        with suppress(TypeError, ValueError):  # the checks below say what is wrong with the arrays
            obs = self.observations.without_padding(obs)
        for key, part in parts.items():
            values, what = obs[key], names[key]
            if self.env.frameskip and screens.are_raw(values, part.frame_shape):
                values = screens.as_frames(values, part.frame_shape)
            if part.kind == "discrete":
                self._refuse_one_hot(values, part.choices, what)
            is_stacked = values.shape[1:] == tuple(part.shape)
            shape = part.shape if is_stacked else part.frame_shape
            values = self.numbers(values, rows, shape, what)
            if part.kind == "discrete":
                first = np.reshape(part.start, part.frame_shape)
                last = first + np.reshape(part.choices, part.frame_shape) - 1
                self._require_choices(values, first, last, what)
            elif part.dtype != "float32":  # bytes or bits
                self._require_choices(values, 0, 255 if part.kind == "image" else 1, what)
            obs[key] = values.astype(part.dtype, copy=False)
        return obs

    def read_mask(self, raw: Any, rows: int, where: str = "") -> np.ndarray:
        """The action masks that are kept beside the observations."""
        shape = self.observations.parts[MASK].shape
        return self.numbers(as_mask(raw), rows, shape, f"the action mask{where}")

    def read_actions(self, raw: Any, rows: int, where: str = "") -> np.ndarray:
        """The actions of `raw`, which is nested as one action is, as flat float32 rows."""
        columns = []
        for leaf in leaves_of(self.actions):
            name = f" {'.'.join(map(str, leaf.path))!r}" if leaf.path else ""
            what, space = f"the action{name}{where}", leaf.actions
            values = self._picked(leaf.pick, raw, what)
            self._refuse_one_hot(values, space.mask_sizes(), what)
            values = self.numbers(values, rows, leaf.shape, what).reshape(rows, -1)
            if isinstance(space, BoxActions):
                low, high = np.array(space.low), np.array(space.high)
                slack = _ROUNDING * (1 + np.abs(values))
                outside = (values < low - slack) | (values > high + slack)
                fix = "Clip or rescale the actions to what the env took"
                self._refuse_rows(outside, values, f"{what} is outside the env's {space}", fix)
                values = values.clip(low, high)
            else:
                last = np.add(space.start, space.choices) - 1
                self._require_choices(values, np.array(space.start), last, what)
            columns.append(values.astype(np.float32))
        return np.concatenate(columns, 1)

    def read_flags(self, raw: Any, rows: int, what: str) -> np.ndarray:
        values = self.numbers(np.asarray(raw), rows, [], what)
        self._require_choices(values, 0, 1, what)
        return values.astype(bool)

    def numbers(self, values: np.ndarray, rows: int, shape: Sequence[int], what: str) -> np.ndarray:
        """`values` as `[rows, *shape]`, if they are that many finite numbers."""
        if values.dtype.kind not in "biuf" or not values.ndim:
            self.refuse(f"{what} should be an array of numbers, with a row for each step.")
        is_one_number = math.prod(shape) == math.prod(values.shape[1:]) == 1
        if list(values.shape[1:]) != list(shape) and not is_one_number:
            self.refuse(
                f"{what} has the shape {values.shape[1:]}, but this run needs {tuple(shape)}. "
                "Name the env that the data came from, with the same env.wrappers."
            )
        if len(values) != rows:
            self.refuse(f"{what} has {len(values):,} rows, but should have {rows:,}.")
        if values.dtype.kind == "f":
            unusable = ~(np.abs(values) <= np.finfo(np.float32).max)
            self._refuse_rows(unusable, values, f"{what} is NaN or infinite", "Drop that episode")
        return values.reshape(rows, *shape)

    def check_masks(self, data: DataSet) -> None:
        """Refuse a step whose action its own mask forbids: no policy could learn it."""
        if MASK not in data.obs:
            return
        masks, steps, entry = data.obs[MASK], data.rows_of_steps(), 0
        for leaf in leaves_of(self.actions):
            if isinstance(leaf.actions, BoxActions):
                continue
            chosen = data.actions[:, leaf.columns].astype(int) - leaf.actions.start
            for choice, size in zip(chosen.T, leaf.actions.mask_sizes(), strict=True):
                problem, fix = "an action is forbidden by its mask", "Set env.action_mask=false"
                self._refuse_rows(~masks[steps, entry + choice], choice, problem, fix)
                entry += size

    def long_episodes(self, lengths: np.ndarray) -> str | None:
        """A sentence about the episodes that the env would have cut short, if there are any."""
        limit = self.env.time_limit
        if not limit or lengths.max() <= limit:
            return None
        return (
            f"{(lengths > limit).sum():,} of the data's episodes last longer than the env's time "
            f"limit of {limit:,} steps, the longest {lengths.max():,}."
        )

    def _refuse_one_hot(self, values: np.ndarray, choices: Sequence[int], what: str) -> None:
        shape = values.shape[1:]
        has_a_column_each = len(choices) < math.prod(shape) == sum(choices)
        if not has_a_column_each or values.dtype.kind not in "biuf":
            return
        sums = values.sum(tuple(range(1, values.ndim)), dtype=float)
        if (values >= 0).all() and np.allclose(sums, len(choices), atol=0.01):
            each = ", for each of its parts" if len(choices) > 1 else ""
            self.refuse(
                f"{what} is one-hot, or holds probabilities: it has the shape {shape}. "
                f"Store the number of the choice instead{each}, as argmax(-1) gives it."
            )

    def _picked(self, pick: Callable[[Any], Any], raw: Any, what: str) -> np.ndarray:
        try:
            if isinstance(values := pick(raw), dict | tuple):
                self.refuse(f"{what} has several parts, but the env's is one array.")
            return np.asarray(values)
        except (LookupError, TypeError):
            self.refuse(f"{what} is missing. Name the env that the data came from.")

    def _require_choices(self, values: np.ndarray, first: Any, last: Any, what: str) -> None:
        wrong = (values < first) | (values > last)
        if values.dtype.kind == "f":
            wrong |= values != values.round()
        problem = f"{what} is not a whole number from {np.min(first)} to {np.max(last)}"
        self._refuse_rows(wrong, values, problem, "Store the env's own values")

    def _refuse_rows(self, wrong: np.ndarray, values: np.ndarray, problem: str, fix: str) -> None:
        if wrong.any():
            place = np.unravel_index(wrong.argmax(), wrong.shape)
            self.refuse(f"{problem}: row {place[0]:,} holds {values[place]:g}. {fix}.")


def check_scale(data: DataSet, space: Space, envs: Envs, notify: Notify) -> None:
    """Refuse observations in other units than those of `envs`, whose raw space is `space`."""
    boxes = {tuple(path): leaf for path, leaf in leaves(space, [])}
    for key, part in envs.observations.parts.items():
        box = None if part.path is None else boxes.get(tuple(part.path))
        if not isinstance(box, spaces.Box) or part.dtype != "float32":
            continue
        rows = data.obs[key][:: 1 + data.obs[key].size // _NUMBERS_TO_SAMPLE]
        width = box.high.astype(float) - box.low
        margin = _FAR * np.where(width < 1e30, width, rows.std(0, dtype=float))
        far = _outside(rows, box, margin)
        if (share := far.reshape(len(rows), -1).any(1).mean()) < _NOTICED:
            continue
        # Many envs do not keep to their own Box.
        if any(_outside(as_array(obs[key]), box, margin).any() for obs in _played(envs)):
            continue
        place = np.unravel_index(far.argmax(), far.shape)
        low, high = (np.broadcast_to(side, far.shape)[place] for side in (box.low, box.high))
        problem = (
            f"{share:.0%} of the observations{f' {key!r}' if part.path else ''} lie far outside "
            f"the env's Box, such as {rows[place]:g} where it allows {low:g} to {high:g}."
        )
        if share > _REFUSED:
            raise BadInput(
                f"data={data.name}: {problem} Store them in the env's own units, after its "
                "env.wrappers. If it is the Box that is wrong, add check_data=false."
            )
        notify(f"In the data, {problem} Check that they are in the env's own units.")


def _outside(rows: np.ndarray, box: spaces.Box, margin: np.ndarray) -> np.ndarray:
    margin = margin + 1e-5 * (1 + np.abs(rows))  # for rounding
    return (rows < box.low - margin) | (rows > box.high + margin)


def _played(envs: Envs) -> Iterator[Arrays]:
    obs, generator = envs.reset([0] * envs.count), np.random.default_rng(0)
    for _ in range(_STEPS_TO_TRY):
        yield obs
        obs = envs.step(random_actions(envs, obs, generator)).obs
