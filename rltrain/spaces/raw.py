"""Between our flat rows and the values of a user's code: raw observations, and checked actions."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from rltrain.spaces.actions import NO_BOUND, Actions, BoxActions, NestedActions
from rltrain.spaces.nesting import Leaf, leaves_of
from rltrain.spaces.observations import Arrays, Part, corner, sets_in, without_tensors
from rltrain.spaces.sets import EDGES, LINKS, NODES, ItemSet, Path

_REACH = 10  # of a random action, on a side where the Box has no bound


class WrongAction(ValueError):
    """The message says what is wrong with it."""


def raw_observation(parts: Mapping[str, Part], row: Arrays, actions: Actions) -> Any:
    """One observation as its env gave it, from the `row` of each part. It shares no memory."""
    return nested(_leaves(parts, row, actions))


def nested(values: Iterable[tuple[Path, Any]]) -> Any:
    """The dicts and tuples in which each value lies at its path."""
    whole: dict[Any, Any] = {}
    for path, value in values:
        *sections, name = "whole", *path
        section = whole
        for key in sections:
            section = section.setdefault(key, {})
        section[name] = value
    return _with_tuples(whole["whole"])


def _leaves(parts: Mapping[str, Part], row: Arrays, actions: Actions) -> Iterator[tuple[Path, Any]]:
    for items, own in sets_in(parts):
        if (mask := own[items.mask]).needs_padding and mask.path is not None:
            frames = [{key: row[key][t] for key in own} for t in range(mask.stack)]
            values = tuple(_unpadded(items, own, frame) for frame in frames or [row])
            yield mask.path, values if mask.stack else values[0]
    for key, part in parts.items():
        if part.path is None or part.needs_padding:
            continue
        # A role's values lie in a corner of the shared form.
        value = np.array(row[key][corner(part.shape)], part.raw_dtype or part.dtype)
        if part.pieces:
            sizes = [size for leaf in leaves_of(actions) for size in _piece_sizes(part, leaf)]
            pieces = np.split(value, np.cumsum(sizes)[:-1])
            yield from zip(([*part.path, *path] for path in part.pieces), pieces, strict=True)
        else:
            yield part.path, value[()] if part.kind == "discrete" else value


def _unpadded(items: ItemSet, parts: Mapping[str, Part], frame: Arrays) -> Any:
    """The value of a `Sequence` or a `Graph`."""
    fields = [
        (part.within, frame[key][frame[part.items.mask] > 0].astype(part.raw_dtype or part.dtype))
        for key, part in parts.items()
        if part.items and part.within is not None
    ]
    if items.form == "tuple":
        count = len(fields[0][1])
        return tuple(nested((within, rows[at]) for within, rows in fields) for at in range(count))
    if items.form == "stacked":
        return nested(fields)
    places = NODES, EDGES, LINKS
    own = ([(within[1:], rows) for within, rows in fields if within[0] == at] for at in places)
    return GraphInstance(*(nested(each) if each else None for each in own))  # type: ignore[arg-type]


def _piece_sizes(mask: Part, leaf: Leaf) -> list[int]:
    """The mask of a MultiDiscrete action is one piece, or one for each of its choices."""
    count = sum(tuple(path[: len(leaf.path)]) == leaf.path for path in mask.pieces)
    return leaf.actions.mask_sizes() if count > 1 else [sum(leaf.actions.mask_sizes())] * count


def _with_tuples(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    items = {key: _with_tuples(item) for key, item in value.items()}
    is_tuple = items.keys() == set(range(len(items)))
    return tuple(items[index] for index in range(len(items))) if is_tuple else items


def checked_action(actions: Actions, action: Any, mask: np.ndarray | None) -> np.ndarray:
    """One env action as flat numbers, which may lie outside a Box. Raises `WrongAction`."""
    columns, first = [], 0
    for leaf in leaves_of(actions):
        values = _numbers(leaf, action)
        columns.append(values)
        if isinstance(leaf.actions, BoxActions):
            continue
        choices = values - leaf.actions.start
        for choice, size in zip(choices.tolist(), leaf.actions.mask_sizes(), strict=True):
            if not (choice.is_integer() and 0 <= choice < size):
                lowest = np.ravel(leaf.actions.start).tolist()
                highest = np.ravel(np.add(lowest, leaf.actions.choices) - 1).tolist()
                span = (str(x[0] if len(x) == 1 else x) for x in (lowest, highest))
                raise WrongAction(f"{_name(leaf)} should be whole, from {' to '.join(span)}")
            if mask is not None and not mask[first + int(choice)]:
                raise WrongAction(f"the action mask forbids {_name(leaf)}")
            first += size
    return np.concatenate(columns)


def _numbers(leaf: Leaf, action: Any) -> np.ndarray:
    try:
        values = np.asarray(without_tensors(leaf.pick(action)))
    except (LookupError, TypeError):
        raise WrongAction(f"{_name(leaf)} is missing") from None
    except ValueError:
        raise WrongAction(f"{_name(leaf)} should be one array of numbers") from None
    if values.dtype.kind not in "biuf":
        raise WrongAction(f"{_name(leaf)} should be numeric")
    # Axes of length 1 change no meaning, so a number serves for a Box(1,).
    if list(values.squeeze().shape) != [size for size in leaf.shape if size != 1]:
        raise WrongAction(f"{_name(leaf)} has shape {values.shape}, not {tuple(leaf.shape)}")
    if not np.isfinite(values).all():
        raise WrongAction(f"{_name(leaf)} holds NaN or infinity")
    return values.astype(float).ravel()


def _name(leaf: Leaf) -> str:
    return f"its part {'.'.join(map(str, leaf.path))}" if leaf.path else "it"


def clipped(actions: Actions, flat: np.ndarray) -> np.ndarray:
    """A flat action with each Box's part inside its bounds, and rounded if it has whole numbers."""
    flat = flat.copy()
    for _, box, columns in leaves_of(actions):
        if isinstance(box, BoxActions):
            own = flat[columns] if np.dtype(box.dtype).kind == "f" else flat[columns].round()
            flat[columns] = own.clip(box.low, box.high)
    return flat


def uniform_actions(
    actions: Actions, generator: np.random.Generator, count: int, mask: Any
) -> np.ndarray:
    """Random actions among those that `mask` allows, from the whole of a Box's range."""
    if isinstance(actions, NestedActions):
        masks = [None if mask is None else mask[:, at] for at in actions.mask_entries()]
        own = zip(actions.parts, masks, strict=True)
        return np.column_stack([uniform_actions(x, generator, count, its) for x, its in own])
    if not isinstance(actions, BoxActions):
        return actions.random(generator, count, mask)
    low, high = np.array(actions.low), np.array(actions.high)
    if actions.scale:  # the bounds are placeholders
        reach = np.where((low < actions.scale) & (high > -actions.scale), actions.scale, np.inf)
        low, high = low.clip(min=-reach), high.clip(max=reach)
    low = np.where(low > -NO_BOUND, low, high.clip(max=0) - _REACH)
    high = np.where(high < NO_BOUND, high, low.clip(min=0) + _REACH)
    if np.dtype(actions.dtype).kind != "f":
        return np.floor(generator.uniform(low, high + 1, (count, len(low))))
    return generator.uniform(low, high, (count, len(low)))
