"""Who learns in an episode of a game, and who plays beside and against them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rltrain.envs.spec import SELF, EnvOptions
from rltrain.errors import BadInput, suggest
from rltrain.spaces.actions import Actions
from rltrain.spaces.agents import Roster
from rltrain.spaces.observations import MASK, Arrays
from rltrain.spaces.raw import uniform_actions


@dataclass(frozen=True)
class Lineup:
    """The seats of one episode, as positions in the roster."""

    learners: list[int]  # each is a row of the batch
    team: list[int]  # the learners, and any agents that the current policy plays beside them
    rivals: list[list[int]]  # the other sides, which the opponent plays


def sides_of(roster: Roster, options: EnvOptions) -> list[list[int]]:
    """`env.teams`, or else each role is a side. Where there is only one role, each agent is."""
    if options.teams:
        return _checked([_seats(roster, names, "env.teams") for names in options.teams], roster)
    if len(roster.roles) == 1:
        return [[seat] for seat in range(len(roster.agents))]
    return [list(map(roster.number_of, role.agents)) for role in roster.roles]


def lineups_for(roster: Roster, options: EnvOptions) -> list[Lineup]:
    """The line-ups that each game goes through in turn, one in an episode.

    In a game of turns one agent learns at a time, so each step of a row is a whole move.
    """
    sides, lineups = sides_of(roster, options), []
    for team in _teams(roster, options):
        others = [[seat for seat in side if seat not in team] for side in sides]
        # The opponent may play a learner's partner, which does not make that a rival.
        rivals = [side for side in others if side in sides] or [side for side in others if side]
        if options.opponent and not rivals:
            raise BadInput(
                "env.opponent has no agent to play, because all of them learn. "
                "Leave it out, or list fewer agents in env.learners."
            )
        rows = [[seat] for seat in team] if roster.takes_turns else [team]
        lineups += [Lineup(learners, team, rivals) for learners in rows]
    return lineups


def _teams(roster: Roster, options: EnvOptions) -> list[list[int]]:
    if options.opponent is None:
        if options.learners:
            raise BadInput(
                "env.learners needs someone to play the other agents. Add env.opponent=random, "
                "or name a run or a controller there."
            )
        return [list(range(len(roster.agents)))]
    if not options.learners:
        return sides_of(roster, options)
    team = _seats(roster, options.learners, "env.learners")
    if options.opponent == SELF:
        raise BadInput(
            "With env.learners, a past self would play seats that it has never learned. Leave "
            "env.learners out, or set env.opponent to random, a run or a controller."
        )
    return [team]


def _seats(roster: Roster, names: list[str], key: str) -> list[int]:
    """The positions of the agents and roles that the config's `key` names."""
    groups = {role.name: role.agents for role in roster.roles} | {a: [a] for a in roster.agents}
    for name in names:
        if name not in groups:
            raise BadInput(f"{key}: there is no agent or role {name}. {suggest(name, groups)}")
    return sorted({roster.number_of(agent) for name in names for agent in groups[name]})


def _checked(teams: list[list[int]], roster: Roster) -> list[list[int]]:
    if len(teams) < 2 or not all(teams):
        raise BadInput("env.teams needs two or more teams, and an agent in each: [[a,b],[c,d]]")
    for seat, agent in enumerate(roster.agents):
        if (count := sum(seat in team for team in teams)) != 1:
            raise BadInput(f"{agent} is in {count} of env.teams. Put each agent in exactly one.")
    return teams


class Player:
    """Plays at random. One subclass plays a policy, and another a user's controller.

    A seat is one agent of one game: `game * agents + agent`. An env of one agent is one seat.
    """

    def __init__(self, actions: Actions) -> None:
        self._actions = actions

    def begin(self, game: int, generator: np.random.Generator) -> None:
        """Hear that `game` starts an episode."""

    def rewind(self) -> None:
        """Forget the episodes so far, so that one evaluation does not change the next."""

    def act(
        self, seats: np.ndarray, obs: Arrays, rewards: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray:
        """The actions for `seats`. `obs` and `rewards` have a row for every seat there is."""
        mask = obs[MASK][seats] if MASK in obs else None
        return uniform_actions(self._actions, generator, len(seats), mask)

    def finish(self, game: int, score: float) -> dict[str, float]:
        """Hear the learners' score in `game`, from 0 to 1. Returns columns for the episode."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What it knows of the episodes that are under way."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load that."""
