"""Between flat actions and masks, and the dicts and tuples that an env has for them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rltrain.errors import BadInput
from rltrain.spaces.actions import Actions, BoxActions, NestedActions, PlainActions, nesting_of
from rltrain.spaces.observations import as_mask


class Leaf(NamedTuple):
    """One plain space inside a space of actions. A plain space is its own only leaf."""

    path: tuple[str | int, ...]  # the keys that lead to it
    actions: PlainActions
    columns: slice  # of a flat action

    @property
    def shape(self) -> list[int]:
        """Of one action."""
        return getattr(self.actions, "shape", [])

    def cut_from(self, batch: Any) -> Any:
        """Its actions in their own shape, from a flat array or tensor. The dtype stays."""
        if not self.path:
            return batch.reshape(-1, *self.shape)
        own = batch[:, self.columns].reshape(-1, *self.shape)
        return own if np.dtype(self.actions.dtype).kind == "f" else own.round()

    def pick(self, action: Any) -> Any:
        """Its part of one of the env's actions."""
        for key in self.path:
            action = action[key]
        return action


def leaves_of(actions: Actions, path: tuple[str | int, ...] = (), first: int = 0) -> list[Leaf]:
    """The plain spaces, in the order in which a flat action holds them, from column `first`."""
    actions = nesting_of(actions) or actions
    if not isinstance(actions, NestedActions):
        return [Leaf(path, actions, slice(first, first + actions.width))]
    leaves = []
    for key, columns, part in zip(actions.keys, actions.columns(), actions.parts, strict=True):
        leaves += leaves_of(part, (*path, key), first + columns.start)
    return leaves


def boxes_in(actions: Actions) -> list[BoxActions]:
    """The continuous ones among the plain spaces."""
    return [leaf.actions for leaf in leaves_of(actions) if isinstance(leaf.actions, BoxActions)]


def nested_batch(actions: Actions, batch: Any, convert: Callable[[Any, str], Any]) -> Any:
    """A flat batch as a vector env takes it. `convert` gives an array or a tensor a dtype."""
    own = (convert(leaf.cut_from(batch), leaf.actions.dtype) for leaf in leaves_of(actions))

    def built(space: Actions) -> Any:
        nesting = nesting_of(space)
        return nesting.holding([built(part) for part in nesting.parts]) if nesting else next(own)

    return built(actions)


def flat_action(actions: Actions, action: Any) -> np.ndarray:
    """One of the env's actions as one array: flat, if it is a dict or a tuple."""
    if not nesting_of(actions):
        return np.asarray(action)
    try:
        return np.concatenate([leaf.pick(action) for leaf in leaves_of(actions)], axis=None)
    except (LookupError, TypeError):
        raise BadInput(f"{action} is not an action of {actions}.") from None


def flat_mask(actions: Actions, mask: Any) -> np.ndarray:
    """One env's mask, flat. It may be nested as the actions are, where None allows everything."""
    if not isinstance(actions, NestedActions) or not _is_nested_like(actions, mask):
        # Gymnasium's masks of a MultiDiscrete space are tuples.
        is_split = isinstance(mask, tuple | list)
        return as_mask(np.concatenate(mask, axis=None) if is_split else np.ravel(mask))
    given = dict(mask if isinstance(mask, Mapping) else enumerate(mask))
    if unknown := [key for key in given if key not in actions.keys]:
        raise BadInput(f"The action mask has the key {unknown[0]!r}, which {actions} lacks.")
    pieces = []
    for key, part in zip(actions.keys, actions.parts, strict=True):
        size = sum(part.mask_sizes())
        own = given.get(key)
        pieces.append(np.ones(size, bool) if own is None else flat_mask(part, own))
        if len(pieces[-1]) != size:
            raise BadInput(
                f"The action mask for {key!r} has {len(pieces[-1])} entries. It should have "
                f"{size}: one for each value of each discrete action."
            )
    return np.concatenate(pieces)


def _is_nested_like(actions: NestedActions, mask: Any) -> bool:
    if actions.kind == "tuple" and isinstance(mask, tuple | list):
        return len(mask) == len(actions.parts) and not any(map(np.isscalar, mask))
    return isinstance(mask, Mapping)
