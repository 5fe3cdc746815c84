"""Saves what a controller keeps in its attributes, as data. Loading it makes no object by name."""

import dis
import inspect
import random
from collections import deque
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np

from rltrain.runtime.state import from_plain, to_plain

_DEEPEST = 4  # objects within objects, such as a PID loop for each axis


def saved_attributes(
    value: Any, path: str = "self", depth: int = 0, seen: dict[int, str] | None = None
) -> tuple[str, Any]:
    """How `value` is saved, and its plain data. Raises `TypeError` for what cannot be."""
    seen = {} if seen is None else seen
    if inspect.isfunction(value) and _changes_its_closure(value):
        raise TypeError(f"a function with state of its own in {path}")
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return "code", value.__name__
    if isinstance(value, Enum):
        return "enum", value.name
    is_mutable = hasattr(value, "__dict__") or isinstance(value, list | dict | deque | np.ndarray)
    if is_mutable and seen.setdefault(id(value), path) != path:  # they would come back as two
        raise TypeError(f"one object in both {seen[id(value)]} and {path}")
    with suppress(TypeError):
        if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
            return "state_dict", to_plain(value.state_dict())
        if isinstance(value, np.random.Generator):
            return "generator", to_plain(value.bit_generator.state)
        if isinstance(value, np.random.RandomState):
            return "legacy generator", to_plain(value.get_state())
        if isinstance(value, random.Random):
            return "python generator", to_plain(value.getstate())
        if _is_exact(value):
            return "data", to_plain(value)
    if depth == _DEEPEST or (members := _members(value)) is None:
        raise TypeError(f"a {type(value).__name__} in {path}")
    own = [(k, saved_attributes(x, f"{path}.{k}", depth + 1, seen)) for k, x in members.items()]
    return "members", (type(value).__name__, [(to_plain(key), saved) for key, saved in own])


def load_attributes(value: Any, saved: tuple[str, Any]) -> Any:
    """Load into `value`, which a new instance holds in the same place. Returns what to hold."""
    match saved:
        case "data", data:
            return from_plain(data)
        case "enum", name:
            return type(value)[name]
        case "state_dict", state:
            value.load_state_dict(from_plain(state))
        case "generator", state:
            value.bit_generator.state = from_plain(state)
        case "legacy generator", state:
            value.set_state(from_plain(state))
        case "python generator", state:
            value.setstate(from_plain(state))
        case "code", name if getattr(value, "__name__", None) == name:
            pass
        case "members", (name, items) if type(value).__name__ == name:
            members: Any = _members(value)
            loaded = {from_plain(key): own for key, own in items}
            for key in members.keys() - loaded.keys():
                del members[key]
            for key, own in loaded.items():
                members[key] = load_attributes(members.get(key), own)
            return type(value)(members.values()) if type(value) in (list, tuple) else value
        case _:
            raise TypeError(f"a new instance has {value!r} in the place of another object")
    return value


def _changes_its_closure(function: Any) -> bool:
    """By `nonlocal`, or perhaps by changing a container."""
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    assigns = any(step.opname == "STORE_DEREF" for step in dis.get_instructions(function))
    return assigns or any(isinstance(x, list | dict | deque | set) for x in cells)


def _members(value: Any) -> dict[Any, Any] | None:
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    return None if isinstance(value, list | tuple | deque) else getattr(value, "__dict__", None)


def _is_exact(value: Any) -> bool:
    """False where a `defaultdict`, a named tuple or the like would come back as its base class."""
    if not isinstance(value, dict | list | tuple | deque):
        return True
    items = value.values() if isinstance(value, dict) else value
    return type(value) in (dict, list, tuple, deque) and all(map(_is_exact, items))
