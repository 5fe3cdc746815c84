"""What each agent of each game has seen and earned. A seat is `game * agents + agent`."""

import math
from typing import Any

import numpy as np

from rltrain.envs.agents.adapter import ACTS, COST, NEWS, REWARD, TERMINATED, TRUNCATED
from rltrain.envs.agents.describing import Game
from rltrain.envs.agents.seating import Lineup
from rltrain.envs.logged import LEFT
from rltrain.spaces.observations import MASK, TASK, Arrays, Observations, blank, task_part

WIN, DRAW, LOSS = 1.0, 0.5, 0.0
_OF_AN_EPISODE = "acts", "under_way", "took_part", "earned", "unscored", "returns"


class Seats:
    """Arrays with a row for each seat, which follow the news of the games."""

    def __init__(self, game: Game, games: int, frames: int) -> None:
        self.game, self.agents = game, len(game.roster.agents)
        count, parts = games * self.agents, dict(game.parts)
        self._stacked = [key for key in parts if key != MASK and frames > 1]
        parts |= {key: parts[key].stacked(frames) for key in self._stacked}
        parts |= {key: part.model_copy(update={"path": None}) for key, part in game.state.items()}
        if self.agents > 1:
            parts[TASK] = task_part(self.agents)
        self.observations = Observations(parts=parts)
        self.obs = {key: blank(part, count) for key, part in parts.items()}
        if TASK in parts:
            self.obs[TASK][:] = np.arange(count) % self.agents
        self.acts = np.zeros(count, bool)  # it has the next move
        self.under_way = np.zeros(count, bool)  # it has had a turn, and has not ended
        self.took_part = np.zeros(count, bool)  # in this episode
        self.earned = np.zeros((count, 2))  # the reward and the cost since its last move
        self.unscored = np.zeros((count, 2))  # those that no step has told yet
        self.returns = np.zeros(count)  # of this episode

    def of(self, game: int) -> slice:
        """The seats of one game."""
        return slice(game * self.agents, (game + 1) * self.agents)

    def clear(self, game: int) -> None:
        for name in _OF_AN_EPISODE:
            getattr(self, name)[self.of(game)] = 0

    def hear(self, columns: Arrays, games: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take in what the adapters of `games`, a mask, show.

        Returns the seats that are to move or have ended, and whether they terminated or were cut.
        """
        concerned = games.repeat(self.agents)
        news = np.where(concerned[:, None], columns[NEWS].reshape(len(concerned), -1), 0.0)
        news[~self.under_way, COST] = 0.0  # a cost is that of a move
        self.earned += news[:, [REWARD, COST]]
        self.unscored += news[:, [REWARD, COST]]
        self.returns += news[:, REWARD]
        acts, ends = news[:, ACTS] > 0, news[:, [TERMINATED, TRUNCATED]] > 0
        seats = np.flatnonzero(acts | ends.any(1))
        first = seats[~self.under_way[seats]]
        for key in self.game.parts:
            frames, rows = columns[key].reshape(-1, *columns[key].shape[2:]), self.obs[key]
            if key in self._stacked:
                rows[seats, :-1], rows[seats, -1] = rows[seats, 1:], frames[seats]
                rows[first] = frames[first, None]
            else:
                rows[seats] = frames[seats]
        for key in self.game.state:
            self.obs[key][seats] = columns[key][seats // self.agents]
        self.acts[concerned] = acts[concerned]
        self.under_way[seats], self.took_part[seats] = acts[seats], True
        return seats, ends[seats]

    def result(
        self, game: int, lineup: Lineup, logged: list[dict[str, Any]]
    ) -> tuple[dict[str, Any], float | None]:
        """The columns of the episode that `game` has ended, and the team's score against rivals.

        `logged` has each agent's own columns. Every number is a mean over those that took part.
        """
        returns, took_part = self.returns[self.of(game)].tolist(), self.took_part[self.of(game)]
        roster, team = self.game.roster, [agent for agent in lineup.team if took_part[agent]]

        def mean(agents: list[int]) -> float:
            own = [returns[agent] for agent in agents if took_part[agent]]
            return sum(own) / max(len(own), 1)

        fields = _pooled([logged[agent] for agent in team]) | {"return": mean(team)}
        for role in roster.roles if len(roster.roles) > 1 else ():
            if own := [agent for agent in team if roster.agents[agent] in role.agents]:
                fields[f"return/{role.name}"] = mean(own)
        if not lineup.rivals:
            return fields, None
        rivals = [side for side in lineup.rivals if took_part[side].any()] or lineup.rivals
        points = [_points(mean(team), mean(side)) for side in rivals]
        # A first place is a win, also if it is shared, unless all share it.
        outcome = LOSS if LOSS in points else max(points)
        outcomes = {"win": WIN, "draw": DRAW, "loss": LOSS}
        fields |= {name: int(outcome == own) for name, own in outcomes.items()}
        fields["opponent_return"] = mean([agent for side in rivals for agent in side])
        # Among equals, one of three sides wins a third of its games, but has half of these points.
        score = sum(points) / len(points)
        return fields | ({"points": score} if len(lineup.rivals) > 1 else {}), score

    def arrays(self) -> dict[str, Any]:
        """All of its state, to be saved or to be loaded into."""
        return {name: getattr(self, name) for name in _OF_AN_EPISODE} | {
            f"obs.{k}": x for k, x in self.obs.items()
        }


def _points(own: float, other: float) -> float:
    """Equal returns may differ by rounding, as means over sides of different sizes."""
    return DRAW if math.isclose(own, other, rel_tol=1e-12) else WIN if own > other else LOSS


def _pooled(agents: list[dict[str, Any]]) -> dict[str, Any]:
    """Of numbers the mean, of texts the first, and a success if all that stayed longest have it."""
    fields: dict[str, Any] = {}
    for name in dict.fromkeys(name for own in agents for name in own if name != LEFT):
        values = [own[name] for own in agents if name in own]
        numbers = [value for value in values if not isinstance(value, str)]
        fields[name] = sum(numbers) / len(numbers) if numbers else values[0]
    if told := [own for own in agents if "success" in own]:
        # One that left early could not know how the game would end.
        last = min(told, key=lambda own: (-own.get(LEFT, math.inf), own["success"]))
        fields["success"] = last["success"]
    return fields
