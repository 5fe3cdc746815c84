"""What the order of the merged configs tells: which preset to borrow, and who set each value."""

from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import Any

from rltrain.cli.hydra.internals import Layer
from rltrain.cli.hydra.overrides import GROUPS, parse_one, split
from rltrain.config.nesting import KeyPath, merged, paths
from rltrain.config.user_overrides import UserOverrides, overlap


def preset_candidates(
    layers: Sequence[Layer], envs: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the presets to try, best first, each with the values that have to stay on top of it.

    `envs` are the env's name and its family's. A user's variant takes the presets of what it is
    built on, up to the nearest shipped algorithm, but keeps what its own file sets.
    """
    lineage = [layer for layer in layers if layer.path.startswith("algo/")]
    for place, layer in reversed(list(enumerate(lineage))):
        algo = layer.path.removeprefix("algo/").removesuffix(".yaml")
        own = reduce(merged, (later.values for later in lineage[place + 1 :]), dict[str, Any]())
        yield from ((f"{algo}/{env}", own) for env in envs)
        if layer.shipped and "/" not in algo:
            return


def trace_overrides(
    layers: Sequence[Layer], overrides: Sequence[str], named: Collection[str]
) -> UserOverrides:
    """The keys that the user set last. `named` are the groups that the user chose by name."""
    setters: dict[KeyPath, str] = {}  # the group of the user's file that has set each key
    for layer in layers:
        group = layer.path.partition("/")[0]
        # Such a choice stands for the few keys in its file. An algorithm's are only defaults.
        spelled_out = group == "env" or (group in named and group in ("network", "device"))
        for path, _ in paths(layer.values):
            setters = {key: by for key, by in setters.items() if not overlap(key, path)}
            if spelled_out or not layer.shipped:
                setters[path] = group
    keys = [path for path, group in setters.items() if group != "preset"]
    keys += [("preset",)] if "preset" in named else []
    keys += [path for word in overrides for path in _typed_paths(word)]
    return UserOverrides(keys, [path for path, group in setters.items() if group == "preset"])


def _typed_paths(word: str) -> Iterator[KeyPath]:
    key, value = split(word)[0], parse_one(word).value()
    if key in GROUPS:
        return
    if isinstance(value, dict) and not word.startswith("~"):  # it is merged in
        yield from ((*key.split("."), *path) for path, _ in paths(value))
    else:
        yield tuple(key.split("."))
