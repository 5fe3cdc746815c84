"""Configs as nested mappings: listing their keys, and merging them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

KeyPath = tuple[Any, ...]  # a key's parts; in `env.kwargs` one may be a number, or hold a dot


def paths(values: Mapping[Any, Any]) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each value that is not a mapping, with the keys that lead to it."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from (((name, *path), leaf) for path, leaf in paths(value))
        else:
            yield (name,), value


def leaves(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each value that is not a mapping, with its dotted key."""
    return ((".".join(map(str, path)), value) for path, value in paths(values))


def mapped(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """A copy with `change(dotted key, item)` for each item. In a list, its position is its name."""
    dot = f"{key}." if key else ""
    if isinstance(value, Mapping):
        return {name: mapped(item, change, f"{dot}{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [mapped(item, change, f"{dot}{at}") for at, item in enumerate(value)]
    return change(key, value)


def is_under(key: str, *sections: str) -> bool:
    """Whether the dotted `key` is one of `sections`, or lies inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def merged(base: Mapping[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    """Lay `over` on `base`. Mappings merge key by key at any depth; all else is replaced."""
    result = dict(base)
    for name, value in over.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        result[name] = merged(base[name], value) if both_nest else value
    return result
