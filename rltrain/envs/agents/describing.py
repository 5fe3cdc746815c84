"""From a PettingZoo env to the plain data that says who plays it, and with which spaces."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.config.limits import MOST_AGENTS
from rltrain.config.options import Options
from rltrain.envs.agents.drivers import Driver, Report
from rltrain.envs.layers import layers_of
from rltrain.envs.masks import MaskSource
from rltrain.envs.spec import EnvOptions
from rltrain.errors import BadInput, Notify
from rltrain.spaces.actions import Actions, describe_actions
from rltrain.spaces.agents import Role, Roster, shared_actions, shared_parts
from rltrain.spaces.describing import describe_observations, mark_privileged
from rltrain.spaces.observations import MASK, STATE, Part

_LARGEST_STATE = 100_000  # numbers; `auto` leaves out a larger one, such as a whole screen


class Game(Options):
    """A game's spaces. As `MultiAgentAdapter`'s actions, it stands for all agents' moves.

    One joint action is a flag, 0 for a game that waits, and then each agent's flat action.
    """

    roster: Roster
    parts: dict[str, Part]  # what each agent observes, in the shared form
    state: dict[str, Part]  # what the critics see besides
    actions: Actions

    def for_envs(self, batch: np.ndarray) -> list[Any]:
        return list(batch)

    def mask_sizes(self) -> list[int]:
        """None of its own: each agent has a mask."""
        return []

    def random(self, generator: np.random.Generator, count: int, mask: Any = None) -> np.ndarray:
        """A random move of every agent in `count` games."""
        seats = count * len(self.roster.agents)
        mask = None if mask is None else mask.reshape(seats, -1)
        drawn = self.actions.random(generator, seats, mask)
        return np.column_stack([np.ones(count), drawn.reshape(count, -1)])


def describe_game(
    driver: Driver, first: Sequence[Report], options: EnvOptions, notify: Notify
) -> Game:
    """The spaces of a game that has just been reset, which gave the `first` reports."""
    env = driver.env
    agents = list(env.possible_agents)
    names = [str(agent) for agent in agents]
    if not 0 < len(set(names)) == len(names) <= MOST_AGENTS:
        raise BadInput(
            f"The env's possible_agents should hold 1 to {MOST_AGENTS:,} different names, but it "
            f"has {len(names):,} entries, {len(set(names)):,} of them different."
        )
    infos, notices = {report.agent: report.info for report in first}, list[str]()
    groups: list[tuple[tuple[Any, ...], list[Any]]] = []
    for agent in agents:
        likeness = _stem(agent), env.observation_space(agent), env.action_space(agent)
        if not (same := [members for other, members in groups if other == likeness]):
            groups.append((likeness, []))
        (same[0] if same else groups[-1][1]).append(agent)
    roles, stems = [], [likeness[0] for likeness, _ in groups]
    for (stem, space, action_space), members in groups:
        # An agent that has had no turn yet is taken to be like those that have.
        info: Any = next((infos[agent] for agent in (*members, *infos) if agent in infos), {})
        actions = describe_actions(action_space)
        observations = describe_observations(
            space, notices.append, max_items=options.max_items, sets=options.sets
        )
        masks = MaskSource(options.action_mask, None, observations, actions, info.copy)
        name = stem if stems.count(stem) == 1 else str(members[0])
        own = [str(agent) for agent in members]
        roles.append(Role(name=name, agents=own, parts=masks.observations.parts, actions=actions))
    for notice in dict.fromkeys(notices):
        notify(notice)
    actions = shared_actions(roles)
    parts = shared_parts(roles, actions)
    mask = {MASK: parts.pop(MASK)} if MASK in parts else {}
    return Game(
        roster=Roster(agents=names, roles=roles, takes_turns=driver.takes_turns),
        parts=mark_privileged(parts, options.privileged) | mask,
        state=_state_parts(env, options.central_critic, notify),
        actions=actions,
    )


def _stem(agent: Any) -> str:
    """`adversary` for `adversary_2`."""
    return re.sub(r"[-_ ]?\d+$", "", str(agent)) or "agent"


def _state_parts(env: Any, wanted: bool | str, notify: Notify) -> dict[str, Part]:
    if wanted is False:
        return {}
    try:
        state = env.state() if hasattr(env, "state") and callable(env.state) else None
    except NotImplementedError:
        state = None
    except TypeError:
        # Wrappers call the env's `state`, which PettingZoo's tutorial makes a dict of moves.
        if all(callable(getattr(layer, "state", callable)) for layer in layers_of(env)):
            raise
        state = None
    if state is None:
        if wanted is True:
            raise BadInput("env.central_critic=true needs the env's state(). Add one, or use auto.")
        return {}
    space = getattr(env, "state_space", None) or _space_like(state)
    parts = describe_observations(space, notify).parts
    if any(part.items for part in parts.values()):
        raise BadInput("state() cannot hold a Sequence or a Graph. Set env.central_critic=false.")
    size = sum(math.prod(part.shape) for part in parts.values())
    if wanted == "auto" and size > _LARGEST_STATE:
        notify(
            f"The critics do not see state(), since it has {size:,} numbers (env.central_critic)."
        )
        return {}
    privileged = [part.model_copy(update={"privileged": True}) for part in parts.values()]
    return {".".join(map(str, [STATE, *(part.path or [])])): part for part in privileged}


def _space_like(state: Any) -> gym.Space:
    if isinstance(state, Mapping):
        return gym.spaces.Dict({key: _space_like(value) for key, value in state.items()})
    try:
        return gym.spaces.Box(-np.inf, np.inf, np.asarray(state, np.float32).shape)
    except (TypeError, ValueError):
        raise BadInput(
            "The env's state() is not an array of numbers. Give the env a state_space, or set "
            "env.central_critic=false."
        ) from None
