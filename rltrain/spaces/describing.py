"""From a Gymnasium observation space to its parts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.config.nesting import is_under
from rltrain.errors import BadInput, Notify, suggest
from rltrain.spaces.actions import DiscreteActions
from rltrain.spaces.observations import Described, Observations, Part, sets_in
from rltrain.spaces.sets import EDGES, LINKS, NODES, ItemSet, Path

_NO_SETS: Mapping[str, str] = {}


def describe_observations(
    space: Space,
    notify: Notify,
    privileged: Sequence[str] = (),
    max_items: int = 64,
    sets: Mapping[str, str] = _NO_SETS,
) -> Observations:
    """A Gymnasium observation space as plain data. The last three are the `env` section's keys."""
    if isinstance(space, Described):
        return space.description
    parts: dict[str, Part] = {}
    for path, leaf in leaves(space, []):
        for key, part in _parts_of(path, leaf, max_items, notify):
            if key in parts or key.startswith("@"):
                raise BadInput(f"The observation's key {key!r} is taken. Rename that part.")
            parts[key] = part
    if not parts:
        raise BadInput("The observation has no numeric part. Add a Box or a Discrete one.")
    for path, leaf in leaves(space, []):
        if _key(path) in sets.values() and not _holds_flags(leaf):
            raise BadInput(
                f"env.sets: the mask {_key(path)} should be a MultiBinary or a Box from 0 to 1, "
                f"with 1 for an item and 0 for padding, but it is {leaf}."
            )
    return Observations(parts=mark_privileged(_with_padded_sets(parts, sets), privileged))


def with_choice(observations: Observations, actions: object, name: str | None) -> Observations:
    """`observations`, in which the set that `env.action_of` names has a row for each action."""
    if name is None:
        return observations
    if not isinstance(actions, DiscreteActions):
        raise BadInput("env.action_of needs one agent with Discrete actions. Leave it out.")
    sets = sets_in(observations.parts)
    named = [
        (items, own)
        for items, own in sets
        if any(is_under(k, name) and not (x.items and x.items.nodes) for k, x in own.items())
        or name == items.name
    ]
    if len(named) != 1:
        raise BadInput(
            f"env.action_of={name} should name one Sequence, one Graph for its nodes, or a key of "
            f"env.sets. {suggest(name, [items.name for items, _ in sets])}"
        )
    ((items, own),) = named
    if own[items.mask].privileged:
        raise BadInput(f"The actor has to see {name} to choose from it. Change env.privileged.")
    if items.form == "padded" and (rows := own[items.mask].shape[0]) != actions.choices:
        raise BadInput(
            f"env.action_of={name} needs one action for each of its {rows} rows, but the env has "
            f"{actions}. For another action, such as waiting, add an item that stands for it."
        )
    chosen, parts = items.model_copy(update={"chosen": True}), dict[str, Part]()
    for key, part in own.items():
        if part.items and part.items.nodes:
            edges = part.items.model_copy(update={"nodes": chosen})
            parts[key] = part.model_copy(update={"items": edges})
        else:
            parts[key] = part.with_rows(actions.choices).model_copy(update={"items": chosen})
    return observations.plus(parts)


def channels_last(shape: Sequence[int]) -> bool:
    """Whether the last three axes are height, width, channels, and not channels first."""
    first, middle, last = shape[-3:]
    return first == middle or (middle != last and last < first)


def _parts_of(path: Path, leaf: Space, most: int, notify: Notify) -> Iterator[tuple[str, Part]]:
    """The parts for one leaf of the observation, by key."""
    name = _key(path) or "obs"
    if isinstance(leaf, spaces.Sequence):
        fields = _fields(path or ["items"], leaf.feature_space, [], notify)
        form = "stacked" if leaf.stack else "tuple"
        yield from _padded(path, _new_set(name, path or ["items"], form, most, fields), fields)
    elif isinstance(leaf, spaces.Graph):
        fields = _fields([*path, "nodes"], leaf.node_space, [NODES], notify)
        nodes = _new_set(name, [*path, "nodes"], "graph", most, fields)
        yield from _padded(path, nodes, fields)
        links = Part(path=path, kind="links", shape=[2], dtype="int64", within=[LINKS])
        fields = {_key([*path, "edge_links"]): links}
        if leaf.edge_space is not None:
            fields |= _fields([*path, "edges"], leaf.edge_space, [EDGES], notify)
        edges = _new_set(_key([*path, "edges"]), [*path, "edges"], "graph", most, fields)
        yield from _padded(path, edges.model_copy(update={"nodes": nodes}), fields)
    elif not _is_text(name, leaf, notify):
        yield name, _part(name, path, leaf).model_copy(update={"raw_dtype": str(leaf.dtype)})


def _fields(prefix: Path, item: Space, within: Path, notify: Notify) -> dict[str, Part]:
    """The parts of one item."""
    fields = {}
    for inner, leaf in leaves(item, []):
        if not _is_text(key := _key([*prefix, *inner]), leaf, notify):
            own = {"within": [*within, *inner], "raw_dtype": str(leaf.dtype)}
            fields[key] = _as_numbers(_part(key, [], leaf)).model_copy(update=own)
    if not fields:
        raise BadInput(f"The items of {_key(prefix)!r} have no numeric part. Add a Box to them.")
    return fields


def _new_set(name: str, prefix: Path, form: Any, most: int, fields: dict[str, Part]) -> ItemSet:
    counted = next(iter(fields.values())).within or []
    return ItemSet(name=name, mask=_key([*prefix, "mask"]), form=form, most=most, counted=counted)


def _padded(path: Path, items: ItemSet, fields: dict[str, Part]) -> Iterator[tuple[str, Part]]:
    mask = Part(path=path, kind="binary", shape=[], dtype="uint8")
    for key, item in [*fields.items(), (items.mask, mask)]:
        own = {"path": path, "shape": [1, *item.shape], "items": items}
        yield key, item.model_copy(update=own).with_rows(items.most)


def _with_padded_sets(parts: dict[str, Part], sets: Mapping[str, str]) -> dict[str, Part]:
    """`parts`, with those that `env.sets` names marked. Those with one mask are one set."""
    marked = dict(parts)
    for name, mask in sets.items():
        keys = [key for key in _keys_under(name, parts, "env.sets") if key != mask]
        if mask not in parts:
            raise BadInput(f"env.sets: the observation has no {mask}. {suggest(mask, parts)}")
        rows = parts[mask].shape
        items = marked[mask].items or ItemSet(name=name, mask=mask, form="padded")
        if len(rows) != 1 or parts[mask].items or items.mask != mask or not keys:
            raise BadInput(
                f"env.sets should map a padded part to its mask, which has one entry for each "
                f"row, but {mask} is {parts[mask]}."
            )
        # Floats, since a cast to bytes would turn 0.9 into padding and -1 into an item.
        flags = {"kind": "binary", "dtype": "float32", "choices": [], "start": [], "items": items}
        marked[mask] = parts[mask].model_copy(update=flags)
        for key in keys:
            part = parts[key]
            if part.shape[:1] != rows or part.with_rows(rows[0]) != part or marked[key].items:
                raise BadInput(
                    f"env.sets: {key} should be in one set, and have {rows[0]} like rows as its "
                    f"mask {mask} has, but it is {part}."
                )
            marked[key] = _as_numbers(part).model_copy(update={"items": items})
    return marked


def _holds_flags(leaf: Space) -> bool:
    if isinstance(leaf, spaces.MultiDiscrete):
        return bool((leaf.start == 0).all() and (leaf.nvec == 2).all())
    is_unit = isinstance(leaf, spaces.Box) and leaf.low.min() >= 0 and leaf.high.max() <= 1
    return bool(is_unit) or isinstance(leaf, spaces.MultiBinary)


def _as_numbers(part: Part) -> Part:
    """An item is never read as an image."""
    numbers = {"kind": "box", "dtype": "float32", "brightest": 1.0}
    return part.model_copy(update=numbers) if part.kind == "image" else part


def _is_text(key: str, leaf: Space, notify: Notify) -> bool:
    if is_text := isinstance(leaf, spaces.Text) or getattr(leaf.dtype, "kind", "") == "U":
        notify(f"The observation's {key!r} is text, which the policy does not read.")
    return is_text


def _key(path: Path) -> str:
    return ".".join(map(str, path))


def _keys_under(name: str, parts: Mapping[str, Part], setting: str) -> list[str]:
    if not (keys := [key for key in parts if is_under(key, name)]):
        raise BadInput(f"{setting}: the observation has no {name}. {suggest(name, parts)}")
    return keys


def _part(key: str, path: Path, leaf: Space) -> Part:
    shape = [int(size) for size in leaf.shape or ()]
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        choices, start = np.ravel(counts).tolist(), np.ravel(leaf.start).tolist()
        return Part(
            path=path, kind="discrete", shape=shape, dtype="int64", choices=choices, start=start
        )
    if isinstance(leaf, spaces.MultiBinary):
        return Part(path=path, kind="binary", shape=shape, dtype="uint8")
    if not isinstance(leaf, spaces.Box):
        raise BadInput(
            f"The observation {key!r} is a {type(leaf).__name__} space, which is not supported. "
            "Use Box, Discrete, MultiDiscrete, MultiBinary, Dict, Tuple, or a Sequence or Graph of "
            "those, or drop that part with gymnasium.wrappers.FilterObservation in env.wrappers."
        )
    in_bytes = leaf.dtype in (np.uint8, np.bool_)
    if _is_image(shape, in_bytes):
        brightest = float(max(leaf.high.astype(float).max(), -leaf.low.astype(float).min()))
        if 0 < brightest < 1e30:  # with nothing to scale it by, it is normalised like any Box
            dtype = "uint8" if in_bytes else "float32"
            return Part(path=path, kind="image", shape=shape, dtype=dtype, brightest=brightest)
    return Part(path=path, kind="box", shape=shape, dtype="float32")


def _is_image(shape: list[int], in_bytes: bool) -> bool:
    if len(shape) < 3:
        return in_bytes and len(shape) == 2 and min(shape) >= 16
    sides = shape[-3:-1] if channels_last(shape) else shape[-2:]
    return min(sides) >= (3 if in_bytes else 16)


def mark_privileged(parts: dict[str, Part], names: Sequence[str]) -> dict[str, Part]:
    """`parts`, with those that `env.privileged` names kept from the actor."""
    hidden = {key for name in names for key in _keys_under(name, parts, "env.privileged")}
    for items, own in sets_in(parts):
        if hidden & own.keys() and own.keys() - hidden - {items.mask}:
            raise BadInput(
                f"env.privileged hides only some of the set {items.name}. List all of "
                f"{', '.join(own)}, or give the hidden values a set and a mask of their own."
            )
        hidden |= own.keys() if hidden & own.keys() else set()
    marked = parts | {key: parts[key].model_copy(update={"privileged": True}) for key in hidden}
    if all(part.privileged for part in marked.values()):
        raise BadInput("env.privileged leaves the actor nothing to observe. List fewer keys.")
    return marked


def leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from leaves(child, [*path, key])
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, [*path, index])
    else:
        yield path, space
