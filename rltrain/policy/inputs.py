"""From what a caller gives a policy to the arrays that its networks read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rltrain.errors import BadInput
from rltrain.networks.actor import Architecture
from rltrain.spaces.actions import without_a_choice
from rltrain.spaces.nesting import flat_mask
from rltrain.spaces.observations import MASK, STATE, TASK, Arrays, Observations, Part, blank, corner


class Inputs:
    """Reads one observation, as a batch of one.

    With `agent`, the observation, mask and action are that agent's own. With `task` they are in
    the shared form, which is padded to the largest role's.
    """

    def __init__(self, architecture: Architecture, task: int | None, agent: Any) -> None:
        self._observations, self._actions = architecture.observations, architecture.actions
        roster, tasks = architecture.agents, architecture.observations.tasks()
        self._roster = roster
        self._is_own = agent is not None or (roster is not None and tasks == 1)
        if agent is not None and (roster is None or task is not None):
            raise BadInput("agent= is for a policy of a PettingZoo env, in place of task=.")
        if roster and agent is not None:
            task = roster.number_of(agent)
        elif roster and task is None and tasks > 1:
            raise BadInput(f"Say who acts, with agent=. Choose from: {', '.join(roster.agents)}.")
        if (task is not None or tasks > 1) and task not in range(tasks):
            raise BadInput(f"task={task} should be a number from 0 to {tasks - 1}.")
        self.task = int(task or 0)
        self.role = roster.roles_by_agent()[self.task] if roster else None

    def observation(self, observations: Observations, obs: Any, state: Any = None) -> Arrays:
        """Those of the parts in `observations` that the caller has to give, except for a mask."""
        batch = {}
        for key, part in observations.parts.items():
            if key.startswith(STATE):
                batch[key] = _read_state(key, part, state)
            elif key == TASK:
                batch[key] = np.array(self.task)
            elif key != MASK and part.path is not None:
                batch[key] = self._read(key, part, obs)
        return {key: value[None] for key, value in batch.items()}

    def mask(self, obs: Any, given: Any) -> Arrays:
        """The action mask, from `given` or from the observation, if there is one."""
        role, part, actions = self.role, self._observations.parts.get(MASK), self._actions
        if role and (self._is_own or MASK not in role.parts):
            part, actions = role.parts.get(MASK), role.actions if self._is_own else actions
        if given is None and (part is None or part.implied):
            if role and MASK in self._observations.parts:
                return {MASK: role.mask_in(self._actions)[None]}
            return {}
        if given is None and part is not None:
            if part.path is None:
                raise BadInput("This policy was trained with an action mask. Pass action_mask=.")
            given = part.read("action_mask", obs)
        mask = flat_mask(actions, given)[None]
        if part and part.implied:  # the caller need not know how much room the set has
            mask = np.pad(mask, [(0, 0), (0, max(part.shape[0] - mask.size, 0))])
        if mask.size != sum(actions.mask_sizes()) or without_a_choice(actions, mask):
            raise BadInput(
                f"action_mask needs an entry for each value of {actions}, "
                "and has to allow one value of each action."
            )
        return {MASK: role.mask_in(self._actions, mask[0])[None] if role and self._is_own else mask}

    def action(self, flat: np.ndarray) -> Any:
        """One row of the networks' actions, as the env takes it."""
        if self.role and self._is_own:
            return self.role.action_from(flat.reshape(-1), self._actions)
        if self._roster and (bounds := self._roster.own_bounds(self._actions)) is not None:
            flat = flat.clip(*bounds[self.task])
        return self._actions.for_envs(flat[None])[0]

    def _read(self, key: str, part: Part, obs: Any) -> np.ndarray:
        if not (self.role and self._is_own):
            return part.read(key, obs)
        value = blank(part)
        if own := self.role.parts.get(key):
            own = own.stacked(part.stack) if part.stack else own
            value[corner(own.shape)] = own.read(key, obs)
        return value


def rows_of(batch: Any) -> list[Any]:
    """Each env's value, from a list of them or from a batch as a Gymnasium vector env gives it."""
    if isinstance(batch, Mapping):
        columns = zip(*map(rows_of, batch.values()), strict=True)
        return [dict(zip(batch, values, strict=True)) for values in columns]
    if isinstance(batch, tuple) and not all(isinstance(item, str) for item in batch):
        return list(zip(*map(rows_of, batch), strict=True))
    return list(batch)


def _read_state(key: str, part: Part, state: Any) -> np.ndarray:
    if state is None:
        raise BadInput("The critic reads the env's state. Pass state=env.state().")
    keys = [int(name) if isinstance(state, tuple) else name for name in key.split(".")[1:]]
    return part.model_copy(update={"path": keys}).read("state", state)
