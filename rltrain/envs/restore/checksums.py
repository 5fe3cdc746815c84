"""Checksums of what an env holds, which show whether a resume has brought all of it back."""

import io
import logging
import random
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.envs.layers import Relay, is_stock, layers_of
from rltrain.spaces.observations import without_tensors

StateChecksums = dict[str, int]  # by the name of an attribute, such as `Maze.level`

# An env may hold a whole data set, so of a large value only a sample counts.
_MOST_VALUES, _MOST_ELEMENTS, _DEEPEST = 2_000, 65_536, 5
# They only watch the env.
_BOOKKEEPERS = ("RecordEpisodeStatistics", "Monitor", "VecMonitor", "LoggedInfo", "StandardStep")
_UNKNOWN = (
    "the checkpoint has no checksums of the env's attributes. A level or the like that the env "
    "keeps between episodes needs state_dict()"
)
_NO_STATE = (
    *(type, ModuleType, FunctionType, logging.Logger, io.IOBase),
    *(gym.Space, gym.envs.registration.EnvSpec),
)


def state_checksums(env: Any) -> StateChecksums:
    """A checksum of each attribute of the env and its wrappers. A stock env needs none.

    Class attributes count too, and the globals that its methods name. Native objects do not.
    """
    layers = [layer for layer in layers_of(env) if not isinstance(layer, Relay)]
    if all(is_stock(type(layer).__module__) for layer in layers):
        return {}
    checksums = StateChecksums()
    for layer in layers:
        if type(layer).__name__ in _BOOKKEEPERS:
            continue
        for name, value in _attributes(layer).items():
            label, seen = f"{type(layer).__name__}.{name}", set(map(id, layers))
            for piece in islice(_pieces(value, seen, _DEEPEST), _MOST_VALUES):
                checksums[label] = zlib.crc32(piece, checksums.get(label, 0))
    return checksums


def checksum(value: Any) -> int:
    """Of one value, as an attribute's is."""
    return zlib.crc32(b"".join(islice(_pieces(value, set(), _DEEPEST), _MOST_VALUES)))


def differing(one: StateChecksums, other: StateChecksums) -> list[str]:
    """The names of the attributes whose values differ. One that is missing counts as None."""
    none = zlib.crc32(b"None")
    return [name for name in one | other if one.get(name, none) != other.get(name, none)]


def doubt_about(saved: list[StateChecksums] | None, restored: list[StateChecksums]) -> str | None:
    """Why envs with the `restored` checksums may not be where they were, or None if they are."""
    if saved is None:
        return _UNKNOWN if any(restored) else None
    pairs = zip(saved, restored, strict=True)
    if not (lost := list(dict.fromkeys(name for pair in pairs for name in differing(*pair)))):
        return None
    return (
        f"{listed(lost)} did not come back as it was. If episodes depend on that, cover it in the "
        "env's state_dict() and load_state_dict(), or for a curriculum use env.schedule"
    )


def listed(names: list[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _attributes(layer: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind in reversed(type(layer).__mro__):
        if kind.__module__.partition(".")[0] in ("gymnasium", "builtins", "typing", "abc"):
            continue
        for name, value in vars(kind).items():
            if isinstance(value, FunctionType):
                used = value.__globals__.keys() & set(value.__code__.co_names)
                found |= {each: value.__globals__[each] for each in sorted(used)}
            elif not (name.startswith("__") or hasattr(value, "__get__")):
                found[name] = value
    found |= getattr(layer, "__dict__", {})
    for name in ("metadata", "_metadata", "_cached_spec", "_saved_kwargs", "_np_random_seed"):
        found.pop(name, None)
    return found


def _pieces(value: Any, seen: set[int], depth: int) -> Iterator[bytes]:
    """The value as bytes. Equal numbers and equal sequences give the same, whatever their type."""
    if hasattr(type(value), "requires_grad"):
        value = without_tensors(value.flatten()[:: value.numel() // _MOST_ELEMENTS + 1])
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, int | float | str | bytes):
        yield repr(int(value) if isinstance(value, bool) else value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield value.flat[:: value.size // _MOST_ELEMENTS + 1].tobytes()
    elif depth and id(value) not in seen and not isinstance(value, _NO_STATE):
        seen = seen | {id(value)}
        for child in _children(value):
            yield from _pieces(child, seen, depth - 1)


def _children(value: Any) -> Iterator[Any]:
    if isinstance(value, np.random.Generator):
        yield repr(value.bit_generator.state)
    elif isinstance(value, np.random.RandomState):
        yield from value.get_state()
    elif isinstance(value, random.Random):
        yield repr(value.getstate())
    elif isinstance(value, set | frozenset):  # their order changes from process to process
        yield len(value)
        yield from sorted(repr(item) for item in value if isinstance(item, int | str | tuple))
    elif isinstance(value, Mapping):
        yield len(value)
        yield from (each for item in value.items() for each in item)
    elif isinstance(value, list | tuple | deque):
        yield len(value)
        yield from value
    elif isinstance(attributes := getattr(value, "__dict__", None), dict):
        yield from (attributes[name] for name in sorted(attributes))
