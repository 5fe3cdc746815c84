"""An env's spaces as plain data, which a policy file can hold."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import ConfigDict

from rltrain.data.rollout import Layout
from rltrain.errors import BadInput, suggest
from rltrain.options import Options

Arrays = dict[str, Any]  # NumPy arrays, or the tensors of an env that works on tensors
Path = list[str | int]
TASK = "@task"  # the key of the task's number, where there are several


class Part(Options):
    """One leaf of an observation."""

    path: Path  # the keys that lead to it in the env's observation
    kind: Literal["box", "discrete", "task"]
    shape: list[int]
    choices: int = 0
    start: int = 0
    privileged: bool = False  # only critics read it

    @property
    def dtype(self) -> str:
        return "float32" if self.kind == "box" else "int64"

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    def __str__(self) -> str:
        if self.kind == "task":
            return f"one of {self.choices} tasks"
        space = f"Box{tuple(self.shape)}" if self.kind == "box" else f"Discrete({self.choices})"
        name = f"{'.'.join(map(str, self.path))}: " if self.path else ""
        return name + space + " (privileged)" * self.privileged


class Observations(Options):
    """Every observation is a flat dict. One that is not a Dict or Tuple has the key `obs`."""

    parts: dict[str, Part]

    def tasks(self) -> int:
        return self.parts[TASK].choices if TASK in self.parts else 1

    def for_actor(self) -> "Observations":
        return Observations(parts={key: p for key, p in self.parts.items() if not p.privileged})

    def layouts(self) -> dict[str, Layout]:
        return {key: (part.shape, getattr(torch, part.dtype)) for key, part in self.parts.items()}

    def allocate(self, count: int) -> Arrays:
        return {key: np.zeros((count, *p.shape), p.dtype) for key, p in self.parts.items()}

    def flatten(self, observation: Any) -> Arrays:
        """One raw observation as a batch of one, after checking its keys and shapes."""
        batch = {}
        for key, part in self.parts.items():
            if key == TASK:  # the env knows nothing of it
                continue
            try:
                value = np.array(part.pick(observation), dtype=part.dtype)
            except (LookupError, TypeError, ValueError) as error:
                raise BadInput(f"The observation has no numeric {key!r}: {error!r}.") from None
            if list(value.shape) != part.shape:
                raise BadInput(
                    f"The observation {key!r} has shape {value.shape}, "
                    f"but its space has shape {tuple(part.shape)}."
                )
            batch[key] = value[None]
        return batch

    def __str__(self) -> str:
        return ", ".join(map(str, self.parts.values()))


class DiscreteActions(Options):
    kind: Literal["discrete"] = "discrete"
    choices: int
    start: int
    dtype: str

    def for_envs(self, batch: np.ndarray) -> list[Any]:
        return list(batch.astype(self.dtype))

    def __str__(self) -> str:
        return f"Discrete({self.choices})"


class BoxActions(Options):
    model_config = ConfigDict(allow_inf_nan=True)

    kind: Literal["box"] = "box"
    shape: list[int]
    low: list[float]  # flattened, like `high`
    high: list[float]
    dtype: str

    def for_envs(self, batch: np.ndarray) -> list[Any]:
        """Copies in the env's shape and dtype, which an env is free to keep or change."""
        batch = batch.astype(self.dtype).reshape(len(batch), *self.shape)
        return [batch[index, ...] for index in range(len(batch))]

    def __str__(self) -> str:
        return f"Box{tuple(self.shape)} in [{min(self.low):g}, {max(self.high):g}]"


Actions = DiscreteActions | BoxActions


def all_finite(values: Any) -> bool:
    """For arrays and tensors alike."""
    return bool((abs(values) < math.inf).all())


def describe_observations(
    space: Space, notify: Callable[[str], None], privileged: Sequence[str] = ()
) -> Observations:
    parts: dict[str, Part] = {}
    for path, leaf in _leaves(space, []):
        key = ".".join(map(str, path)) or "obs"
        if key in parts or key == TASK:
            raise BadInput(f"Two parts of the observation flatten to the key {key!r}. Rename one.")
        if isinstance(leaf, spaces.Text):
            notify(f"The observation's {key!r} is text, which the policy does not read.")
        elif isinstance(leaf, spaces.Discrete):
            choices, start = int(leaf.n), int(leaf.start)
            parts[key] = Part(path=path, kind="discrete", shape=[], choices=choices, start=start)
        elif isinstance(leaf, spaces.Box) and not _is_image(leaf):
            parts[key] = Part(path=path, kind="box", shape=[int(size) for size in leaf.shape])
        else:
            kind = "an image" if isinstance(leaf, spaces.Box) else f"a {type(leaf).__name__} space"
            raise BadInput(
                f"The observation {key!r} is {kind}, which is not supported yet. Use Box vectors, "
                "Discrete, Dict or Tuple, for example with gymnasium.wrappers.FlattenObservation."
            )
    if not parts:
        raise BadInput("The observation has no numeric part. Add a Box or a Discrete one.")
    return Observations(parts=_marking_privileged(parts, privileged))


def describe_actions(space: Space) -> Actions:
    dtype = str(space.dtype)
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(choices=int(space.n), start=int(space.start), dtype=dtype)
    if isinstance(space, spaces.Box) and space.low.size:
        low, high = (bound.astype(float).ravel().tolist() for bound in (space.low, space.high))
        return BoxActions(shape=list(map(int, space.shape)), low=low, high=high, dtype=dtype)
    raise BadInput(f"The action space {space} is not supported yet. Use a Box or a Discrete one.")


def _marking_privileged(parts: dict[str, Part], names: Sequence[str]) -> dict[str, Part]:
    marked = dict(parts)
    for name in names:
        keys = [key for key in parts if f"{key}.".startswith(f"{name}.")]
        if not keys:
            raise BadInput(f"env.privileged: the observation has no {name}. {suggest(name, parts)}")
        marked |= {key: parts[key].model_copy(update={"privileged": True}) for key in keys}
    if all(part.privileged for part in marked.values()):
        raise BadInput("env.privileged leaves the actor nothing to observe. List fewer keys.")
    return marked


def _leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from _leaves(child, [*path, key])
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, [*path, index])
    else:
        yield path, space


def _is_image(box: spaces.Box) -> bool:
    return box.dtype == np.uint8 and len(box.shape) == 3
