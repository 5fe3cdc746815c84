"""An env's observation space as plain data, which a policy file can hold."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from gymnasium import Space
from pydantic import Field

from rltrain.config.options import Options
from rltrain.errors import BadInput
from rltrain.spaces.sets import BadItems, ItemSet, Path

if TYPE_CHECKING:
    import torch

Layout = tuple[Sequence[int], "torch.dtype"]  # of one env's value at one step
Arrays = dict[str, Any]  # NumPy arrays, or the tensors of an env that works on tensors

# The keys of the parts that we add to the env's own.
TASK, MASK, STATE = "@task", "@mask", "@state"
START, PREVIOUS_ACTION, PREVIOUS_REWARD = "@start", "@action", "@reward"
ACHIEVED_GOAL, DESIRED_GOAL = "achieved_goal", "desired_goal"  # a goal env's own keys
_ADDED = {
    MASK: "an action mask",
    STATE: "the env's state (privileged)",
    START: "a start flag",
    PREVIOUS_ACTION: "the previous action",
    PREVIOUS_REWARD: "the previous reward",
}
_UNNAMED = {"path": None, "privileged": False}


class OddMask(BadInput):
    """An action mask holds something that is negative or not a finite number."""

    @classmethod
    def holding(cls, value: str) -> "OddMask":
        return cls(
            f"The action mask holds {value}. Each entry should be positive or True for an allowed "
            "value, and 0 or False for a forbidden one. For a mask that is added to the logits, "
            "give mask == 0; for one of 1 and -1, give mask > 0. If it is no mask, set "
            "env.action_mask=false."
        )


class Part(Options):
    """One leaf of an observation."""

    path: Path | None  # the keys that lead to it in the env's observation, if it is there
    kind: Literal["box", "image", "binary", "discrete", "task", "mask", "links", "features"]
    shape: list[int]
    dtype: str  # as it is stored
    # The range of each element of one discrete frame.
    choices: list[int] = []  # noqa: RUF012 (pydantic copies it)
    start: list[int] = []  # noqa: RUF012
    brightest: float = 1.0  # an image is divided by this
    stack: int = 0  # if it is a stack of frames, their number, which is also `shape[0]`
    privileged: bool = False  # only critics read it
    pieces: list[Path] = []  # noqa: RUF012 (of a mask that is nested as the actions are)
    implied: bool = False  # a mask that only repeats that of the set which actions choose from
    items: ItemSet | None = None  # the set whose items the first axis of a frame counts
    within: Path | None = None  # where we pad: the keys inside the set; None for its mask
    # The env's own dtype, in which a controller gets it. It is neither stored nor compared.
    raw_dtype: str | None = Field(default=None, exclude=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Part) and self.model_dump() == other.model_dump()

    @property
    def frame_shape(self) -> list[int]:
        """The shape without the axis of stacked frames."""
        return self.shape[1:] if self.stack else self.shape

    @property
    def needs_padding(self) -> bool:
        """Whether it comes from a `Sequence` or a `Graph`."""
        return self.items is not None and self.items.form != "padded"

    @property
    def is_whole(self) -> bool:
        """Whether the env's observation is this part alone."""
        return self.path == [] and not self.items

    def pick(self, observation: Any) -> Any:
        """This part's value in a raw observation."""
        for key in self.path or ():
            observation = observation[key]
        if self.items and self.needs_padding:
            padded = blank(self)
            frames = (
                zip(padded, observation, strict=True) if self.stack else [(padded, observation)]
            )
            for rows, value in frames:
                self.items.fill(rows, value, self.within)
            return padded
        if self.pieces:
            return np.concatenate([reduce(getitem, path, observation) for path in self.pieces], -1)
        return observation

    def stacked(self, frames: int) -> "Part":
        return self.model_copy(update={"shape": [frames, *self.shape], "stack": frames})

    def frame(self) -> "Part":
        """One frame of a stack."""
        return self.model_copy(update={"shape": self.frame_shape, "stack": 0})

    def item(self) -> "Part":
        """One row of one frame of a set's part."""
        size = len(self.choices) // self.frame_shape[0]
        own = {"choices": self.choices[:size], "start": self.start[:size]}
        return self.model_copy(update=own | {"shape": self.frame_shape[1:], "stack": 0})

    def with_rows(self, rows: int) -> "Part":
        """A set's part, with room for so many items."""
        item = self.item()
        own = {"choices": item.choices * rows, "start": item.start * rows}
        frame = item.model_copy(update=own | {"shape": [rows, *item.shape]})
        return frame.stacked(self.stack) if self.stack else frame

    def read(self, key: str, observation: Any) -> np.ndarray:
        """A copy of its values, after checking their shape."""
        try:
            dtype = None if self.kind == "mask" else self.dtype
            value = np.array(without_tensors(self.pick(observation)), dtype)
        except BadItems:
            raise
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise BadInput(f"The observation has no numeric {key!r}: {error!r}.") from None
        if self.kind == "mask" and list(value.shape[1:]) == self.shape:
            value = value[-1]  # Gymnasium's frame stack takes the mask along
        if list(value.shape) != self.shape:
            raise BadInput(
                f"The observation {key!r} has shape {value.shape}, "
                f"but its space has shape {tuple(self.shape)}."
            )
        return as_mask(value) if self.kind == "mask" else value

    def __str__(self) -> str:
        if self.kind == "task":
            return f"one of {self.choices[0]} tasks"
        space = f"{self.kind.title()}{tuple(self.shape)}"
        if self.kind == "discrete":
            space = f"Multi{space}" if self.shape else f"Discrete({self.choices[0]})"
        name = f"{'.'.join(map(str, self.path))}: " if self.path else ""
        return name + space + " (privileged)" * self.privileged


class Observations(Options):
    """Every observation is a flat dict. One that is not a Dict or Tuple has the key `obs`."""

    parts: dict[str, Part]

    def tasks(self) -> int:
        return self.parts[TASK].choices[0] if TASK in self.parts else 1

    def for_actor(self) -> "Observations":
        return Observations(parts={key: p for key, p in self.parts.items() if not p.privileged})

    def own_parts(self) -> dict[str, Part]:
        """The parts that the env's own observation holds."""
        return {key: part for key, part in self.parts.items() if part.path is not None}

    def chosen(self) -> dict[str, Part]:
        """The parts of the set that actions choose from, if there is one, and of its edges."""
        return next((own for items, own in sets_in(self.parts) if items.chosen), {})

    def of_any_size(self) -> "Observations":
        """For comparing, where the room in the sets does not matter."""

        def free(items: ItemSet | None) -> ItemSet | None:
            return items and items.model_copy(update={"most": 0, "nodes": free(items.nodes)})

        parts = {
            key: part.with_rows(1).model_copy(update={"items": free(part.items)})
            for key, part in self.parts.items()
            if part.items
        }
        if self.chosen() and MASK in self.parts:
            parts[MASK] = self.parts[MASK].model_copy(update={"shape": [1]})
        return self.plus(parts)

    def without_padding(self, arrays: Arrays) -> Arrays:
        """`arrays` with harmless values in the user's own padding, which may hold anything."""
        cleared = dict(arrays)
        for key, part in self.parts.items():
            if part.items and not part.needs_padding and key in arrays and key != part.items.mask:
                held = as_array(arrays[part.items.mask]) > 0
                held = held.reshape(*held.shape, *[1] * (len(part.frame_shape) - 1))
                cleared[key] = np.where(held, as_array(arrays[key]), blank(part.frame()))
        return cleared

    def plus(self, parts: dict[str, Part]) -> "Observations":
        return Observations(parts=self.parts | parts)

    def layouts(self) -> dict[str, Layout]:
        import torch  # env workers start without it

        return {key: (part.shape, getattr(torch, part.dtype)) for key, part in self.parts.items()}

    def flatten(self, observation: Any) -> Arrays:
        """The parts that one raw observation holds, as a batch of one."""
        return {key: part.read(key, observation)[None] for key, part in self.own_parts().items()}

    def __str__(self) -> str:
        plain = (_ADDED.get(key, str(part)) for key, part in self.parts.items() if not part.items)
        return ", ".join([*(_told(*found) for found in sets_in(self.parts)), *plain])


class Described(Space):
    """The space of an env of ours. `describe_observations` and `describe_actions` unpack it."""

    def __init__(self, description: Any) -> None:
        super().__init__()
        self.description = description


def sets_in(parts: Mapping[str, Part]) -> list[tuple[ItemSet, dict[str, Part]]]:
    """Each set with its parts. A graph is listed once: its nodes, with its edges' parts too."""
    found: dict[str, tuple[ItemSet, dict[str, Part]]] = {}
    for key, part in parts.items():
        if part.items:
            items = part.items.nodes or part.items
            found.setdefault(items.mask, (items, {}))[1][key] = part
    return list(found.values())


def _told(items: ItemSet, parts: dict[str, Part]) -> str:
    def fields(of_edges: bool) -> str:
        own = (x for k, x in parts.items() if x.items and k != x.items.mask and x.kind != "links")
        own = (x for x in own if x.items and bool(x.items.nodes) == of_edges)
        return " and ".join(str(x.item().model_copy(update=_UNNAMED)) for x in own)

    part = next(iter(parts.values()))
    rows = parts.get(items.mask, part).frame_shape[0]
    text = f"{items.name}: a set of {f'up to {rows} x ' * (rows > 1)}{fields(False)}"
    text += f" with edges of {fields(True) or 'no features'}" * (items.form == "graph")
    text += f" in {part.stack} frames" * bool(part.stack)
    return text + " (actions choose one)" * items.chosen + " (privileged)" * part.privileged


def blank(part: Part, *rows: int) -> np.ndarray:
    """The part where it is missing: zeros, or the first value of a discrete one."""
    value = np.reshape(part.start, part.frame_shape) if part.start else part.kind == "mask"
    return np.full((*rows, *part.shape), value, part.dtype)


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    """Where a smaller array lies in a padded one."""
    return tuple(slice(size) for size in shape)


def task_part(tasks: int) -> Part:
    return Part(path=None, kind="task", shape=[], dtype="int64", choices=[tasks], start=[0])


def as_mask(values: Any) -> np.ndarray:
    """An action mask as booleans. A cast alone would turn round one that is added to logits."""
    values = np.asarray(values)
    if values.dtype == bool:
        return values
    mask = (values > 0) & (values < math.inf) if values.dtype.kind in "iuf" else values == 1
    if (plain := mask | (values == 0)).all():
        return mask
    raise OddMask.holding(repr(values[~plain].tolist()[0]))


def all_finite(values: Any) -> bool:
    """For arrays and tensors alike."""
    small = isinstance(values, np.ndarray) and values.size < 1000
    if small and math.isfinite(np.vdot(values, values)):  # one quick call, at every step
        return True
    return bool((abs(values) < math.inf).all())


def zeros(count: int, part: Part, device: Any) -> Any:
    """Rows for `count` envs: an array, or with a device a tensor."""
    array = np.zeros((count, *part.shape), part.dtype)
    return array if device is None else as_tensor(array, device)


def as_tensor(values: Any, device: Any) -> Any:
    import torch

    return torch.as_tensor(values, device=device)


def without_tensors(value: Any) -> Any:
    """`value` with an array for each torch tensor in it, whatever its device and gradients."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Mapping):
        return {key: without_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(without_tensors, value))
    if not hasattr(type(value), "requires_grad"):  # so that env workers need not import torch
        return value
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)


def as_array(values: Any) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)
