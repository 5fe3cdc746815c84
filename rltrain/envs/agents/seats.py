"""What each agent of each game has seen and earned. A seat is `game * agents + agent`."""

from typing import Any

import numpy as np

from rltrain.envs.agents.describing import Game
from rltrain.envs.agents.seating import Lineup
from rltrain.envs.agents.table import ACTS, COST, NEWS, REWARD, TERMINATED, TRUNCATED
from rltrain.spaces.agents import blank
from rltrain.spaces.observations import MASK, TASK, Arrays, Observations, task_part

WIN, DRAW, LOSS = 1.0, 0.5, 0.0


class Seats:
    """Arrays with a row for each seat, which follow the news of the tables."""

    def __init__(self, game: Game, games: int, frames: int) -> None:
        self.game, self.agents = game, len(game.roster.agents)
        count, parts = games * self.agents, dict(game.parts)
        self._stacked = [key for key in parts if key != MASK and frames > 1]
        for key in self._stacked:
            stack = {"shape": [frames, *parts[key].shape], "stack": frames}
            parts[key] = parts[key].model_copy(update=stack)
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
        self.returns = np.zeros(count)  # of this episode

    def of(self, game: int) -> slice:
        """The seats of one game."""
        return slice(game * self.agents, (game + 1) * self.agents)

    def clear(self, game: int) -> None:
        """Start an episode of `game`."""
        for values in (self.acts, self.under_way, self.took_part, self.earned, self.returns):
            values[self.of(game)] = 0

    def hear(self, columns: Arrays, games: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take in what the tables of `games`, a mask, show.

        Returns the seats that are to move or have ended, and whether they terminated or were cut.
        """
        concerned = games.repeat(self.agents)
        news = np.where(concerned[:, None], columns[NEWS].reshape(len(concerned), -1), 0.0)
        self.earned += news[:, [REWARD, COST]]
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

    def result(self, game: int, lineup: Lineup) -> tuple[dict[str, float], float | None]:
        """The columns of the episode that `game` has ended, and the team's score against rivals."""
        returns, took_part = self.returns[self.of(game)].tolist(), self.took_part[self.of(game)]
        roster = self.game.roster

        def mean(agents: list[int]) -> float:
            own = [returns[agent] for agent in agents if took_part[agent]]
            return sum(own) / max(len(own), 1)

        fields = {"return": mean(lineup.team)}
        for role in roster.roles if len(roster.roles) > 1 else ():
            own = [agent for agent in lineup.team if roster.agents[agent] in role.agents]
            if took_part[own].any():
                fields[f"return/{role.name}"] = mean(own)
        if not lineup.rivals:
            return fields, None
        lead = fields["return"] - max(map(mean, lineup.rivals))
        score = WIN if lead > 0 else LOSS if lead < 0 else DRAW
        outcomes = {"win": WIN, "draw": DRAW, "loss": LOSS}
        return fields | {name: int(score == own) for name, own in outcomes.items()}, score

    def arrays(self) -> dict[str, Any]:
        """All of its state, to be saved or to be loaded into."""
        names = "acts", "under_way", "took_part", "earned", "returns"
        return {name: getattr(self, name) for name in names} | {
            f"obs.{k}": x for k, x in self.obs.items()
        }
