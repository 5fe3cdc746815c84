"""An env's action space as plain data. Batches of actions are `[B]` or flat, `[B, size]`."""

import math
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces
from pydantic import ConfigDict

from rltrain.config.options import Options
from rltrain.errors import BadInput, EnvFailure
from rltrain.spaces.observations import Described

NO_BOUND = 1e30  # envs write float32's largest number to mean infinity


class DiscreteActions(Options):
    """One of `choices` whole numbers, counted from `start`."""

    kind: Literal["discrete"] = "discrete"
    choices: int
    start: int
    dtype: str

    @property
    def width(self) -> int:
        """The numbers in one flat action."""
        return 1

    def for_envs(self, batch: np.ndarray) -> Any:
        """Each row of a batch as its env takes it."""
        return batch.astype(self.dtype).ravel()

    def mask_sizes(self) -> list[int]:
        """The number of mask entries for each choice that an action makes."""
        return [self.choices]

    def random(self, generator: np.random.Generator, count: int, mask: Any = None) -> np.ndarray:
        """`count` uniformly random actions, among those that `mask` allows."""
        return self.start + _random_choices(self.mask_sizes(), generator, count, mask)[:, 0]

    def __str__(self) -> str:
        return f"Discrete({self.choices})"


class _ShapedActions(Options):
    shape: list[int]
    dtype: str

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def for_envs(self, batch: np.ndarray) -> Any:
        """Copies in the env's shape and dtype, which an env is free to keep or change."""
        if len(self.shape) == 1 and batch.ndim == 2:  # the usual case, and much faster
            return batch.astype(self.dtype)
        batch = batch.astype(self.dtype).reshape(len(batch), *self.shape)
        return [batch[index, ...] for index in range(len(batch))]


class MultiDiscreteActions(_ShapedActions):
    """MultiBinary is the case of two choices each."""

    kind: Literal["multi_discrete"] = "multi_discrete"
    choices: list[int]  # flattened, like `start`
    start: list[int]

    def mask_sizes(self) -> list[int]:
        return self.choices

    def random(self, generator: np.random.Generator, count: int, mask: Any = None) -> np.ndarray:
        return np.array(self.start) + _random_choices(self.choices, generator, count, mask)

    def __str__(self) -> str:
        name = "MultiBinary" if set(self.choices) == {2} else "MultiDiscrete"
        return f"{name}{tuple(self.shape)}"


class BoxActions(_ShapedActions):
    """Continuous actions between flat lists of bounds."""

    model_config = ConfigDict(allow_inf_nan=True)

    kind: Literal["box"] = "box"
    low: list[float]  # flattened, like `high`
    high: list[float]
    scale: float | None = None  # `env.action_scale`

    def mask_sizes(self) -> list[int]:
        return []

    def random(self, generator: np.random.Generator, count: int, mask: Any = None) -> np.ndarray:
        low, high = np.clip(-10, self.low, self.high), np.clip(10, self.low, self.high)
        return generator.uniform(low, high, (count, len(low)))

    def share_at_bounds(self, actions: np.ndarray) -> float:
        """Of a batch of flat actions' numbers, those within 1% of their range from an end of it."""
        low, high = (np.clip(x, -NO_BOUND, NO_BOUND) for x in (self.low, self.high))
        near = np.where(np.maximum(-low, high) < NO_BOUND, (high - low) / 100, 0)
        return float(((actions <= low + near) | (actions >= high - near)).mean())

    def __str__(self) -> str:
        return f"Box{tuple(self.shape)} in [{min(self.low):g}, {max(self.high):g}]{self._scale()}"

    def _scale(self) -> str:
        return f" at scale {self.scale:g}" if self.scale else ""


PlainActions = DiscreteActions | MultiDiscreteActions | BoxActions


class NestedActions(Options):
    """A Dict or a Tuple. A flat action holds those of its parts side by side, as float32."""

    kind: Literal["dict", "tuple"]
    keys: list[str | int]
    parts: "list[PlainActions | NestedActions]"

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def columns(self) -> list[slice]:
        """Each part's place in a flat action."""
        return _slices([part.width for part in self.parts])

    def mask_entries(self) -> list[slice]:
        """Each part's place in a flat mask."""
        return _slices([sum(part.mask_sizes()) for part in self.parts])

    def holding(self, values: Any) -> Any:
        """The dict or the tuple with a value for each part."""
        return dict(zip(self.keys, values, strict=True)) if self.kind == "dict" else tuple(values)

    def for_envs(self, batch: np.ndarray) -> Any:
        """An action for each env, nested as its space is."""
        by_part = []
        for part, columns in zip(self.parts, self.columns(), strict=True):
            whole = isinstance(part, BoxActions) and np.dtype(part.dtype).kind != "f"
            by_part.append(part.for_envs(batch[:, columns].round() if whole else batch[:, columns]))
        return [self.holding(values) for values in zip(*by_part, strict=True)]

    def mask_sizes(self) -> list[int]:
        return [size for part in self.parts for size in part.mask_sizes()]

    def random(self, generator: np.random.Generator, count: int, mask: Any = None) -> np.ndarray:
        drawn = [
            part.random(generator, count, None if mask is None else mask[:, entries])
            for part, entries in zip(self.parts, self.mask_entries(), strict=True)
        ]
        return np.column_stack(drawn).astype(float)

    def __str__(self) -> str:
        names = [f"{key}: " if self.kind == "dict" else "" for key in self.keys]
        parts = (name + str(part) for name, part in zip(names, self.parts, strict=True))
        return f"{self.kind.title()}({', '.join(parts)})"


class NestedBoxes(BoxActions):
    """A Dict or a Tuple of Boxes alone. To an algorithm it is one flat Box."""

    nesting: NestedActions

    def for_envs(self, batch: np.ndarray) -> Any:
        return self.nesting.for_envs(batch)

    def __str__(self) -> str:
        return f"{self.nesting}{self._scale()}"


Actions = DiscreteActions | MultiDiscreteActions | NestedBoxes | BoxActions | NestedActions


def nesting_of(actions: Actions) -> NestedActions | None:
    """The Dict or Tuple that the env sees, if it has one."""
    if isinstance(actions, NestedBoxes):
        return actions.nesting
    return actions if isinstance(actions, NestedActions) else None


def describe_actions(space: Space) -> Actions:
    """A Gymnasium action space as plain data. Raises `BadInput` for one that is not supported."""
    if isinstance(space, Described):
        return space.description
    actions = _describe(space)
    if not isinstance(actions, NestedActions) or actions.mask_sizes():
        return actions
    low, high = _bounds(actions, "low"), _bounds(actions, "high")
    return NestedBoxes(shape=[len(low)], dtype="float32", low=low, high=high, nesting=actions)


def _bounds(actions: Actions, side: str) -> list[float]:
    if isinstance(actions, NestedActions):
        return [bound for part in actions.parts for bound in _bounds(part, side)]
    return getattr(actions, side)


def _describe(space: Space) -> PlainActions | NestedActions:
    if isinstance(space, spaces.Dict) and space and all(isinstance(k, str | int) for k in space):
        return NestedActions(kind="dict", keys=[*space], parts=[*map(_describe, space.values())])
    if isinstance(space, spaces.Tuple) and space:
        return NestedActions(
            kind="tuple", keys=[*range(len(space))], parts=[*map(_describe, space)]
        )
    dtype, shape = str(space.dtype), [int(size) for size in space.shape or ()]
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(choices=int(space.n), start=int(space.start), dtype=dtype)
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(shape, 2))
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.size:
        choices, start = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        return MultiDiscreteActions(shape=shape, choices=choices, start=start, dtype=dtype)
    if isinstance(space, spaces.Box) and space.low.size:
        low, high = (bound.astype(float).ravel().tolist() for bound in (space.low, space.high))
        return BoxActions(shape=shape, low=low, high=high, dtype=dtype)
    raise BadInput(
        f"The action space {space} is not supported. Use Box, Discrete, MultiDiscrete, "
        "MultiBinary, or a Dict or Tuple of those, for example through "
        "gymnasium.wrappers.TransformAction."
    )


def without_a_choice(actions: Actions, masks: Any) -> list[int]:
    """The rows of `masks`, an array or a tensor, that forbid every value of some action."""
    open_rows = [masks[:, entries].any(1) for entries in _slices(actions.mask_sizes())]
    if all(rows.all() for rows in open_rows):
        return []
    return [row for row in range(len(masks)) if not all(rows[row] for rows in open_rows)]


def require_a_choice(actions: Actions, masks: Any, first_number: int = 0) -> None:
    """Raise if an env's mask leaves it no action. `first_number` is that of the first row."""
    if rows := without_a_choice(actions, masks):
        raise EnvFailure(
            f"Env {first_number + rows[0]}'s action mask allows no action, although its episode "
            "goes on. End the episode there, or allow an action that passes."
        )


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(*span) for span in pairwise(accumulate(sizes, initial=0))]


def _random_choices(
    sizes: list[int], generator: np.random.Generator, count: int, mask: Any
) -> np.ndarray:
    scores = 1 + generator.random((count, sum(sizes)))
    scores = scores if mask is None else scores * mask
    return np.stack([scores[:, entries].argmax(1) for entries in _slices(sizes)], 1)
