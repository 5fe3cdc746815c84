"""The agents of a game as plain data, and the one pair of spaces that serves all of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltrain.config.options import Options
from rltrain.errors import BadInput, suggest
from rltrain.spaces.actions import Actions, BoxActions, DiscreteActions
from rltrain.spaces.observations import MASK, Part

_PAD_THEM = "Make them alike with env.wrappers, for example SuperSuit's."


class Role(Options):
    """Agents that have the same spaces, and the same name but for a number."""

    name: str
    agents: list[str]
    parts: dict[str, Part]  # of one frame of its observation; with `MASK` if the env gives one
    actions: Actions

    def mask_in(self, shared: Actions, own: Any = True) -> np.ndarray:
        """A mask over the `shared` actions that allows what this role's `own` mask does."""
        mask = np.zeros(sum(shared.mask_sizes()), bool)
        first = 0
        if isinstance(shared, DiscreteActions) and isinstance(self.actions, DiscreteActions):
            first = self.actions.start - shared.start
        mask[first : first + sum(self.actions.mask_sizes())] = own
        return mask

    def action_from(self, flat: np.ndarray, shared: Actions) -> Any:
        """The action that the env takes, from one flat action of the `shared` space."""
        own = self.actions
        if isinstance(own, BoxActions) and own != shared:
            flat = flat[: own.width].clip(own.low, own.high)
        return own.for_envs(flat[None])[0]


class Roster(Options):
    """Who plays. An agent's position in `agents` is its task."""

    agents: list[str]
    roles: list[Role]
    takes_turns: bool

    def number_of(self, agent: object) -> int:
        """The agent's position. Raises `BadInput` for a name that is none of them."""
        if str(agent) not in self.agents:
            raise BadInput(f"There is no agent {agent}. {suggest(str(agent), self.agents)}")
        return self.agents.index(str(agent))

    def roles_by_agent(self) -> list[Role]:
        roles = {agent: role for role in self.roles for agent in role.agents}
        return [roles[agent] for agent in self.agents]

    def gives_masks(self) -> bool:
        """Whether the env has masks of its own, beyond those that set the roles apart."""
        return any(MASK in role.parts for role in self.roles)

    def own_bounds(self, shared: Actions) -> np.ndarray | None:
        """`[agent, 2, width]`: each agent's low and high, if the roles have different Boxes."""
        if not isinstance(shared, BoxActions) or all(x.actions == shared for x in self.roles):
            return None
        bounds = np.zeros((len(self.agents), 2, shared.width), np.float32)
        for row, role in zip(bounds, self.roles_by_agent(), strict=True):
            assert isinstance(role.actions, BoxActions)
            row[:, : role.actions.width] = role.actions.low, role.actions.high
        return bounds

    def __str__(self) -> str:
        names = (f"{len(role.agents)} x {role.name}" for role in self.roles)
        return ", ".join(names) + (", turn by turn" if self.takes_turns else "")


def shared_actions(roles: Sequence[Role]) -> Actions:
    """The smallest space that holds the actions of every role."""
    spaces = [role.actions for role in roles]
    if all(own == spaces[0] for own in spaces):
        return spaces[0]
    choices = [own for own in spaces if isinstance(own, DiscreteActions)]
    boxes = [own for own in spaces if type(own) is BoxActions]
    if len(choices) == len(spaces):
        start, end = min(own.start for own in choices), max(x.start + x.choices for x in choices)
        return DiscreteActions(choices=end - start, start=start, dtype="int64")
    if len(boxes) == len(spaces):
        places = range(max(own.width for own in boxes))
        low = [min(own.low[i] for own in boxes if i < own.width) for i in places]
        high = [max(own.high[i] for own in boxes if i < own.width) for i in places]
        return BoxActions(shape=[len(low)], dtype="float32", low=low, high=high)
    listed = ", ".join(f"{role.name} has {role.actions}" for role in roles)
    raise BadInput(
        f"The roles' actions may differ only if all are Discrete or all are Boxes, but {listed}. "
        + _PAD_THEM
    )


def shared_parts(roles: Sequence[Role], actions: Actions) -> dict[str, Part]:
    """Every part that any role observes, large enough for all of them, and a mask if needed."""
    parts: dict[str, Part] = {}
    for role in roles:
        for key, part in role.parts.items():
            if key != MASK:
                parts[key] = _holding_both(key, parts.get(key, part), part)
    if len(parts) > 1 and any(part.is_whole for part in parts.values()):
        raise BadInput(f"Only some roles observe a Dict or a Tuple. {_PAD_THEM}")
    size = sum(actions.mask_sizes())
    if size and any(MASK in role.parts or role.actions != actions for role in roles):
        parts[MASK] = Part(path=None, kind="mask", shape=[size], dtype="bool")
    return parts


def _holding_both(key: str, one: Part, other: Part) -> Part:
    if one == other:
        return one
    is_alike = (one.kind, one.dtype, len(one.shape)) == (other.kind, other.dtype, len(other.shape))
    if not is_alike or one.items != other.items or (one.kind == "discrete" and one.shape):
        raise BadInput(
            f"The observation {key!r} is {one} for one role and {other} for another. Only their "
            f"sizes may differ. {_PAD_THEM}"
        )
    changes: dict[str, Any] = {
        "shape": list(map(max, one.shape, other.shape)),
        "brightest": max(one.brightest, other.brightest),
    }
    if one.kind == "discrete":
        start = min(one.start[0], other.start[0])
        end = max(part.start[0] + part.choices[0] for part in (one, other))
        changes |= {"start": [start], "choices": [end - start]}
    return one.model_copy(update=changes)
