"""What the user chose, as opposed to what shipped defaults and presets filled in.

A run that has started keeps its stored values, whatever an upgrade does to those defaults. Only
what the user chose can change it.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rltrain.config.nesting import KeyPath

# They belong to one command, so a stored config holds no value for them.
COMMAND_KEYS = {"dir": None, "resume": False, "time_limit": None, "jobs": None}


@dataclass(frozen=True)
class UserOverrides:
    """The keys whose values come from the user's words and files."""

    keys: Sequence[KeyPath]
    in_preset: Sequence[KeyPath] = ()  # set by a preset of the user's own

    def holds(self, *path: str) -> bool:
        """Whether the user chose this key, a section that it lies in, or a part of its value."""
        return any(overlap(path, key) for key in (*self.keys, *self.in_preset))

    def over(self, stored: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """The `stored` config, with the chosen keys taken from a command's `values`."""
        if stored["algo"].get("name") != values["algo"].get("name"):
            return dict(values)  # its keys are others, and the resume will be refused
        same_preset = stored.get("preset") == values.get("preset")
        keys = [*self.keys, *(self.in_preset if same_preset else ())]
        result = copy.deepcopy(dict(stored))
        for path in (*keys, *((key,) for key in COMMAND_KEYS)):
            _take(path, values, result)
        return result


def overlap(one: KeyPath, other: KeyPath) -> bool:
    """Whether the two are the same key, or one lies inside the other."""
    return one[: len(other)] == other[: len(one)]


def _take(path: KeyPath, source: Mapping[Any, Any], target: dict[Any, Any]) -> None:
    name, rest = path[0], path[1:]
    if name not in source:  # removed with ~key
        target.pop(name, None)
    elif rest and isinstance(source[name], dict) and isinstance(target.get(name), dict):
        _take(rest, source[name], target[name])
    else:
        target[name] = copy.deepcopy(source[name])
