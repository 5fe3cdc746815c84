"""`env.action_scale`, for a Box of actions whose bounds are placeholders."""

import math
from typing import Any

import numpy as np

from rltrain.errors import BadInput, Notify
from rltrain.spaces.actions import NO_BOUND, Actions, BoxActions, NestedActions
from rltrain.spaces.nesting import boxes_in

# The chance to draw an action of size 1 falls with the product of the bounds. These are the largest
# in Gymnasium's own envs: InvertedPendulum's bound, and Pusher's seven bounds of 2.
_WIDEST, _MOST_VOLUME = 3, 2**7


def scaled(actions: Actions, scale: float | None, notify: Notify) -> Actions:
    """The actions with that scale. Without one, wide bounds get a notice."""
    boxes = boxes_in(actions)
    if scale is not None:
        if not boxes:
            raise BadInput(f"env.action_scale is for a Box, not for {actions}. Leave it out.")
        return _with_scale(actions, scale)
    floats = [box for box in boxes if np.dtype(box.dtype).kind == "f"]
    ranges = [pair for box in floats for pair in zip(box.low, box.high, strict=True)]
    sizes = {pair: max(map(abs, pair)) for pair in ranges if pair[0] < 1 and pair[1] > -1}
    wide = [pair for pair in ranges if 1 < sizes.get(pair, 0) < NO_BOUND]
    if any(sizes[x] > _WIDEST for x in wide) or math.prod(sizes[x] for x in wide) > _MOST_VOLUME:
        low, high = max(wide, key=sizes.__getitem__)
        notify(
            f"An action ranges from {low:g} to {high:g}, and exploration starts as wide as "
            "that. If those bounds are placeholders, training may find nothing: give the size "
            "of a useful action, such as env.action_scale=1."
        )
    return actions


def _with_scale(actions: Any, scale: float) -> Any:
    if isinstance(actions, NestedActions):
        return actions.model_copy(update={"parts": [_with_scale(x, scale) for x in actions.parts]})
    is_box = isinstance(actions, BoxActions)
    return actions.model_copy(update={"scale": scale}) if is_box else actions
