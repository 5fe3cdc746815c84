"""Checks that an env has the spaces which a Stable-Baselines3 model was trained on."""

import math
import re
from typing import Any

import numpy as np

from rltrain.errors import BadInput
from rltrain.policy.sb3.archive import Archive
from rltrain.spaces.actions import Actions, BoxActions, DiscreteActions, MultiDiscreteActions
from rltrain.spaces.observations import Observations


def check_spaces(archive: Archive, observations: Observations, actions: Actions) -> None:
    """Raise `BadInput` for a difference that the sizes of the layers would not show."""
    seen, taken = archive.settings["observation_space"], archive.settings["action_space"]
    keys = re.findall(r"'([^']*)'[:,] [A-Z]\w+\(", str(seen.get("spaces")))
    if list(observations.parts) != (keys or ["obs"]):
        raise mismatch(archive, f"observes {', '.join(keys) or 'one array'}", observations)
    if not keys:
        (part,) = observations.parts.values()
        is_discrete = "Discrete" in _type_of(seen)
        same_size = math.prod(seen.get("_shape") or []) == math.prod(part.shape)
        if is_discrete != (part.kind == "discrete") or not same_size:
            raise mismatch(archive, f"observes {_described(seen)}", observations)
    if not _same_actions(taken, actions):
        raise mismatch(archive, f"acts in {_described(taken)}", actions)
    starts = [part.start for part in observations.parts.values()]
    if any(np.any(start) for start in [*starts, getattr(actions, "start", 0)]):
        raise archive.refusal("a discrete space that does not start at 0")


def mismatch(archive: Archive, theirs: str, ours: object) -> BadInput:
    """The error for an env that is not the model's."""
    return BadInput(
        f"{archive.path} {theirs}, but the env has {ours}. Name the env that it was trained on, "
        "with the same env.kwargs, env.wrappers and env.frame_stack."
    )


def _same_actions(space: dict[str, Any], actions: Actions) -> bool:
    kind = _type_of(space)
    if isinstance(actions, DiscreteActions):
        return kind == "Discrete" and _agree(space.get("n"), [actions.choices])
    if isinstance(actions, MultiDiscreteActions):
        if kind == "MultiBinary":
            return actions.choices == [2] * math.prod(space["_shape"])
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
    shape = f"{_type_of(space)}{tuple(space.get('_shape') or ())}"
    bounds = f" from {space.get('low')} to {space.get('high')}"
    return shape + bounds if len(bounds) < 80 and "low" in space else shape
