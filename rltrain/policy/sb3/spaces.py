"""How a Stable-Baselines3 model sees an env's spaces, which have to be those it was trained on."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rltrain.errors import BadInput
from rltrain.policy.sb3.archive import Archive
from rltrain.spaces.actions import Actions, BoxActions, DiscreteActions, MultiDiscreteActions
from rltrain.spaces.observations import Observations, Part

_KEY = re.compile(r"'([^']*)'[:,] (?=[A-Z]\w+\()")  # in a Dict's description, before its space
_BOX = re.compile(r"Box\((.*), \(([\d, ]*)\), (\w+)\)", re.DOTALL)  # bounds, shape and dtype


class View(NamedTuple):
    """What the model makes of one of our parts."""

    order: np.ndarray  # in their shape: the place that each number has in our flattened part
    brightest: float = 1.0  # they divide by this
    pads_with_zeros: bool = False  # its frames were stacked by VecFrameStack


class _Box(NamedTuple):
    shape: tuple[int, ...]
    is_image: bool  # by their rule


def views_of(archive: Archive, observations: Observations) -> dict[str, View]:
    """A view of each part. Raises `BadInput` unless the model observes these."""
    seen = archive.settings["observation_space"]
    _, *pieces = _KEY.split(str(seen.get("spaces")))
    boxes = {key: _box_in(text) for key, text in zip(pieces[::2], pieces[1::2], strict=True)}
    if list(observations.parts) != list(boxes or ["obs"]):
        raise mismatch(archive, f"observes {', '.join(boxes) or 'one array'}", observations)
    if not boxes:
        part, kind = observations.parts["obs"], _type_of(seen)
        same_size = math.prod(_shape_of(seen)) == math.prod(part.shape)
        if ("Discrete" in kind) != (part.kind == "discrete") or not same_size:
            raise mismatch(archive, f"observes {_described(seen)}", observations)
        bounds = f"{seen.get('low')} {seen.get('high')}"
        boxes = {"obs": _box(bounds, _shape_of(seen), seen.get("dtype")) if kind == "Box" else None}
    views = {}
    for key, part in observations.parts.items():
        if any(part.start):
            raise archive.refusal("a discrete space that does not start at 0")
        box = boxes[key] or _Box(tuple(part.shape), False)
        if not (fitting := [x for x in _views(part, box) if x.order.shape == box.shape]):
            raise mismatch(archive, f"observes {key!r} in the shape {box.shape}", observations)
        views[key] = fitting[0]
    return views


def check_actions(archive: Archive, actions: Actions) -> None:
    """Raise `BadInput` unless the model takes these."""
    taken = archive.settings["action_space"]
    if not _same_actions(taken, actions):
        raise mismatch(archive, f"acts in {_described(taken)}", actions)
    if np.any(getattr(actions, "start", 0)):
        raise archive.refusal("a discrete space that does not start at 0")


def mismatch(archive: Archive, theirs: str, ours: object) -> BadInput:
    return BadInput(
        f"{archive.path} {theirs}, but the env has {ours}. Name the env that it was trained on, "
        "with the same env.kwargs, env.wrappers and env.frame_stack."
    )


def _views(part: Part, box: _Box) -> Iterator[View]:
    """The ways in which their wrappers may have arranged the part, with their defaults first."""
    ours = np.arange(math.prod(part.shape)).reshape(part.shape)
    orders = [(ours, False)]  # a stack along a new axis is Gymnasium's
    if part.stack and part.frame_shape:
        first = box.is_image and np.argmin(part.frame_shape) == 0
        orders += [(np.concatenate(ours, axis), True) for axis in ((0, -1) if first else (-1, 0))]
    orders.append((ours.ravel(), bool(part.stack)))  # under FlattenObservation
    for order, pads_with_zeros in orders:
        turned = [order]
        if box.is_image and order.ndim == 3:  # they put its shortest axis first, unless told not to
            turned.insert(int(np.argmin(order.shape) == 0), order.transpose(2, 0, 1))
        yield from (View(x, 255.0 if box.is_image else 1.0, pads_with_zeros) for x in turned)


def _box_in(text: str) -> _Box | None:
    if not (found := _BOX.match(text)):
        return None
    return _box(found[1], tuple(map(int, re.findall(r"\d+", found[2]))), found[3])


def _box(bounds: str, shape: tuple[int, ...], dtype: object) -> _Box:
    in_bytes = dtype == "uint8" and set(re.findall(r"\d+", bounds)) == {"0", "255"}
    return _Box(shape, in_bytes and len(shape) == 3)


def _shape_of(space: dict[str, Any]) -> tuple[int, ...]:
    """The old Gym stores it without the underscore."""
    return tuple(space.get("_shape", space.get("shape")) or ())


def _same_actions(space: dict[str, Any], actions: Actions) -> bool:
    kind = _type_of(space)
    if isinstance(actions, DiscreteActions):
        return kind == "Discrete" and _agree(space.get("n"), [actions.choices])
    if isinstance(actions, MultiDiscreteActions):
        if kind == "MultiBinary":
            return actions.choices == [2] * math.prod(_shape_of(space))
        return kind == "MultiDiscrete" and _agree(space.get("nvec"), actions.choices)
    if isinstance(actions, BoxActions) and kind == "Box":
        return _agree(space.get("low"), actions.low) and _agree(space.get("high"), actions.high)
    return False


def _agree(printed: object, values: list[int] | list[float]) -> bool:
    """NumPy prints an array rounded, and leaves out the middle of a long one."""
    if "..." in str(printed):
        return True
    numbers = [float(word) for word in re.findall(r"[^\s\[\],]+", str(printed))]
    return len(numbers) == len(values) and np.allclose(numbers, values, rtol=1e-3, atol=1e-6)


def _type_of(space: dict[str, Any]) -> str:
    return str(space.get(":type:")).rstrip("'>").rpartition(".")[2]


def _described(space: dict[str, Any]) -> str:
    if "n" in space or "nvec" in space:
        return f"{_type_of(space)}({space.get('n', space.get('nvec'))})"
    shape = f"{_type_of(space)}{_shape_of(space)}"
    bounds = f" from {space.get('low')} to {space.get('high')}"
    return shape + bounds if len(bounds) < 80 and "low" in space else shape
