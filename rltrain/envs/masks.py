"""Finds where an env keeps its action mask."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.actions import Actions, NestedActions
from rltrain.spaces.nesting import flat_mask, leaves_of
from rltrain.spaces.observations import MASK, Observations, Part, without_tensors

Info = Mapping[str, Any]
_METHOD = "action_masks"


class MaskSource:
    """Adds the part `MASK` to `observations`, if the env has a mask.

    A mask that is not in the observation is `outside`, and is fetched with `read`.
    """

    def __init__(
        self,
        setting: str | bool,
        env: Any,
        observations: Observations,
        actions: Actions,
        first_info: Callable[[], Info],
    ) -> None:
        self.observations, self.outside = observations, False
        self._key = "action_mask" if setting == "auto" else str(setting)
        self._actions = actions
        self._size, self._by_method = sum(actions.mask_sizes()), False
        if setting is False or (setting == "auto" and not self._size):
            return
        if not self._size:
            raise BadInput("env.action_mask is for discrete actions. Leave it out.")
        mask = Part(path=None, kind="mask", shape=[self._size], dtype="bool")
        parts = dict(observations.parts)
        if inside := parts.pop(self._key, None) or _take_nested(parts, self._key, actions):
            if inside.items:  # it is a set's mask too
                parts = dict(observations.parts)
            if inside.shape != mask.shape or all(part.privileged for part in parts.values()):
                raise BadInput(
                    f"The observation's {self._key!r} is read as the action mask, so it needs "
                    f"shape ({self._size},) and another part beside it. If it is no mask, set "
                    "env.action_mask=false."
                )
            found = {"path": inside.path, "pieces": inside.pieces, "raw_dtype": inside.raw_dtype}
            parts[MASK] = mask.model_copy(update=found)
            self.observations = Observations(parts=parts)
            return
        self._by_method = setting in ("auto", _METHOD) and _method_of(env) is not None
        if self._by_method or self._key in first_info():
            self.observations, self.outside = observations.plus({MASK: mask}), True
        elif setting != "auto":
            raise BadInput(
                f"env.action_mask={setting} is neither a key of the observation nor of the info "
                "that reset() returns. Check its spelling."
            )

    def read(self, env: Any, info: Info) -> Any:
        """The mask as the env gives it."""
        if not self._by_method:
            if self._key not in info:
                raise RunFailure(f"The env gave info[{self._key!r}] at first, but has stopped.")
            return info[self._key]
        try:
            return _method_of(env)()
        except Exception as error:
            raise RunFailure(f"The env raised an error in {_METHOD}().") from error

    def read_row(self, env: Any, info: Info) -> np.ndarray:
        """One env's mask, flat."""
        row = flat_mask(self._actions, without_tensors(self.read(env, info)))
        if len(row) != self._size:
            raise BadInput(
                f"The action mask has {len(row)} entries. It should have {self._size}: one for "
                "each value of each action."
            )
        return row


def _take_nested(parts: dict[str, Part], key: str, actions: Actions) -> Part | None:
    """Take the parts of a mask that is nested as the actions are, and return them as one."""
    names = [name for name in parts if name.startswith(f"{key}.")]
    if not (names and isinstance(actions, NestedActions)):
        return None
    taken, depth = [parts.pop(name) for name in names], len(key.split("."))
    shapes = {tuple((part.path or [])[depth:]): part.shape for part in taken}
    pieces: list[list[str | int]] = []
    for leaf in leaves_of(actions):
        own = [path for path in shapes if path[: len(leaf.path)] == leaf.path]
        wanted = sum(leaf.actions.mask_sizes())
        if sum(shapes[path][-1] for path in own if shapes[path]) != wanted:
            raise BadInput(
                f"The observation's {key!r} is read as the action mask, so it needs {wanted} "
                f"entries under {'.'.join(map(str, leaf.path))!r}. If it is no mask, set "
                "env.action_mask=false."
            )
        pieces += map(list, own)
    path, size = (taken[0].path or [])[:depth], sum(actions.mask_sizes())
    raw = taken[0].raw_dtype
    return Part(path=path, pieces=pieces, kind="mask", shape=[size], dtype="bool", raw_dtype=raw)


def _method_of(env: Any) -> Any:
    try:
        return env.get_wrapper_attr(_METHOD)
    except AttributeError:
        return getattr(env, _METHOD, None)
