"""An env's action space as plain data. Batches of actions are `[B]` or flat, `[B, size]`."""

from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces
from pydantic import ConfigDict

from rltrain.config.options import Options
from rltrain.errors import BadInput


class DiscreteActions(Options):
    """One of `choices` whole numbers, counted from `start`."""

    kind: Literal["discrete"] = "discrete"
    choices: int
    start: int
    dtype: str

    def for_envs(self, batch: np.ndarray) -> list[Any]:
        """Each row of a batch as its env takes it."""
        return list(batch.astype(self.dtype))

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

    def for_envs(self, batch: np.ndarray) -> list[Any]:
        """Copies in the env's shape and dtype, which an env is free to keep or change."""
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

    def mask_sizes(self) -> list[int]:
        return []

    def random(self, generator: np.random.Generator, count: int, mask: Any = None) -> np.ndarray:
        low, high = np.clip(-10, self.low, self.high), np.clip(10, self.low, self.high)
        return generator.uniform(low, high, (count, len(low)))

    def __str__(self) -> str:
        return f"Box{tuple(self.shape)} in [{min(self.low):g}, {max(self.high):g}]"


Actions = DiscreteActions | MultiDiscreteActions | BoxActions


def describe_actions(space: Space) -> Actions:
    """A Gymnasium action space as plain data. Raises `BadInput` for one that is not supported."""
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
        f"The action space {space} is not supported. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, for example through gymnasium.wrappers.TransformAction."
    )


def without_a_choice(actions: Actions, masks: Any) -> list[int]:
    """The rows of `masks`, an array or a tensor, that forbid every value of some action."""
    open_rows = [masks[:, first:end].any(1) for first, end in _spans(actions.mask_sizes())]
    if all(rows.all() for rows in open_rows):
        return []
    return [row for row in range(len(masks)) if not all(rows[row] for rows in open_rows)]


def _spans(sizes: list[int]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate(sizes, initial=0)))


def _random_choices(
    sizes: list[int], generator: np.random.Generator, count: int, mask: Any
) -> np.ndarray:
    scores = 1 + generator.random((count, sum(sizes)))
    scores = scores if mask is None else scores * mask
    return np.stack([scores[:, first:end].argmax(1) for first, end in _spans(sizes)], 1)
