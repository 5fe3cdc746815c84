"""A vector of games as rows of a batch: one for each agent that learns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltrain.data.episodes import FIELDS, SCALE
from rltrain.envs.agents.adapter import OF_AGENTS
from rltrain.envs.agents.describing import Game
from rltrain.envs.agents.seating import Player, lineups_for
from rltrain.envs.agents.seats import Seats
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import (
    Core,
    GameStep,
    StepResult,
    VectorEnv,
    step_arrays,
)
from rltrain.errors import RunFailure
from rltrain.spaces.observations import Arrays, blank, corner

_MOST_MOVES = 100_000  # of the other agents, between two of a learner's
_EARNED = "@earned"  # in a last info that is yet to be told: the reward and cost of its step


class AgentEnvs:
    """A `VectorEnv` over games. Its step plays on until a learner of each game is to move.

    `reset` takes a seed for each game, and `only` names games. A row whose agent has left, has
    not joined yet or is not in the line-up is absent.
    """

    absent_rows = True

    def __init__(self, envs: VectorEnv, game: Game, options: EnvOptions) -> None:
        self._envs, self.games, self.options = envs, envs.count, options
        self.roster, self.lineups = game.roster, lineups_for(game.roster, options)
        self.seats = Seats(game, self.games, options.frame_stack or 1)
        self._width = max(len(lineup.learners) for lineup in self.lineups)  # rows of a game
        self.count, self.device = self.games * self._width, None
        self.observations, self.actions = self.seats.observations, game.actions
        self.core: Core = self
        self.inner = envs.core  # the vector whose rows are games
        self.doubt: str | None = None
        self.teammate = self.opponent = Player(game.actions)

        seats = len(self.seats.acts)
        self._moves = np.zeros((seats, game.actions.width), np.float32)
        self._row_of = np.full(seats, -1)  # of a learner
        self._in_team = np.zeros(seats, bool)
        self._seat_of = np.full(self.count, -1)
        self._lineup = np.zeros(self.games, np.int64)
        self._started = 0  # episodes that `reset` has started, so that line-ups take turns
        self._generator = np.random.default_rng(0)
        self._ended: dict[int, list[dict[str, Any]]] = {}  # last infos that are yet to be told
        self._awaited = np.full(seats, -1)  # the row of a seat whose move has had no answer yet
        self._result = StepResult.of(step_arrays(self.observations, self.count))
        for key, part in self.observations.parts.items():
            self._result.obs[key][:] = self._result.next_obs[key][:] = blank(part)
        self._costs = np.zeros(self.count)
        self._broken: list[int] = []  # the games that have failed in this step
        for number in range(self.games):
            self._line_up(number, 0)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        """Start an episode of the first games, and play the moves before a learner's first."""
        self._generator, self._ended = np.random.default_rng(list(seeds)), {}
        columns, games = self._envs.reset(seeds), np.arange(self.games) < len(seeds)
        for game in range(self.games):
            self._begin(game, self._started + game)
        self._started += len(seeds)
        self.seats.hear(columns, games)
        self._play(games & ~self._has_a_learner_to_move(), goes_on=True)
        return self._show()

    def step(self, actions: Any, only: Sequence[int] | None = None) -> StepResult:
        """Make the learners' moves, and all others up to their next."""
        result, games, present = self._result, self._stepping(only), self.rows_to_move(only)
        rows = np.flatnonzero(present)
        seats = self._seat_of[rows]
        self._moves[seats] = np.reshape(actions, (self.count, -1))[rows]
        self._awaited[seats], self.seats.earned[seats] = rows, 0.0
        for column in (result.reward, self._costs, result.terminated, result.truncated):
            column[:] = 0
        self._broken = []
        self._play(games, goes_on=only is None)
        for game in self._broken:
            own = slice(game * self._width, (game + 1) * self._width)
            present[own] &= result.terminated[own] | result.truncated[own]

        ended = np.flatnonzero(result.terminated | result.truncated).tolist()
        result.present, result.last_infos = present, {row: {} for row in ended}
        told = {game: infos.pop(0) for game, infos in self._ended.items()}
        self._ended = {game: infos for game, infos in self._ended.items() if infos}
        # What a game has earned in its next episode waits for the next step.
        earned = self._take_earned(~np.isin(np.arange(self.games), list(told)))
        for game, info in told.items():
            earned[game] = info.pop(_EARNED, 0.0)
        reward, cost = earned.T
        result.of_games = GameStep(
            reward, None if result.cost is None else cost, told, self._broken
        )
        self._show()
        return result

    def rows_to_move(self, only: Sequence[int] | None) -> np.ndarray:
        """Whether the coming `step` reads each row's action."""
        has_the_move = (self._seat_of >= 0) & self.seats.acts[self._seat_of]
        return has_the_move & self._stepping(only).repeat(self._width)

    def advance(self, progress: float) -> None:
        """Move the schedule, for the episodes that start from now."""
        self._envs.core.advance(progress)

    def rewind(self) -> None:
        """Start the line-ups from the first again."""
        self._started = 0
        for part in (self._envs.core, self.teammate, self.opponent):
            part.rewind()

    def state_dict(self) -> dict[str, Any]:
        return {
            "games": self._envs.state_dict(),
            "seats": self.seats.arrays(),
            "lineups": self._lineup,
            "ended": self._ended,
            "generator": self._generator.bit_generator.state,
            "players": [self.teammate.state_dict(), self.opponent.state_dict()],
        }

    def restore(self, state: dict[str, Any]) -> Arrays:
        self._envs.restore(state["games"])
        self.doubt, self._ended = self._envs.core.doubt, state["ended"]
        for game, number in enumerate(state["lineups"]):
            self._line_up(game, number)
        for name, values in self.seats.arrays().items():
            values[corner(np.shape(state["seats"][name]))] = state["seats"][name]
        self._generator.bit_generator.state = state["generator"]
        for player, own in zip((self.teammate, self.opponent), state["players"], strict=True):
            player.load_state_dict(own)
        return self._show()

    def arrays(self) -> Arrays:
        return self._result.obs | {f"@seats.{name}": x for name, x in self.seats.arrays().items()}

    def all_learn_at_once(self) -> bool:
        """Whether no other player moves. Only then does a game owe nothing to the other games."""
        return self._width == self.seats.agents and len(self.lineups) == 1

    def summary(self) -> str:
        """Who plays, for the banner."""
        if self.options.opponent:
            teams = f" in {len(self.options.teams)} teams" if self.options.teams else ""
            return f"{self.roster}{teams}; against {self.options.opponent}"
        hint = ". For a contest, add env.opponent=self" if self.roster.takes_turns else ""
        return f"{self.roster}; all learn{hint}"

    def close(self) -> None:
        self._envs.close()

    def _stepping(self, only: Sequence[int] | None) -> np.ndarray:
        if only is None:
            return np.ones(self.games, bool)
        # An episode that ended before the learner's first move comes first.
        return np.isin(np.arange(self.games), [game for game in only if game not in self._ended])

    def _play(self, games: np.ndarray, goes_on: bool) -> None:
        """Move in `games` until a learner is to move. With `goes_on`, on into a new episode."""
        for _ in range(_MOST_MOVES):
            if not games.any():
                return
            self._let_others_move(games)
            joint = np.column_stack([games.astype(np.float32), self._moves.reshape(self.games, -1)])
            moved = self._envs.step(joint, None if goes_on else np.flatnonzero(games).tolist())
            if moved.cost is not None:
                self._result.cost = self._costs
            if moved.broken:
                games[moved.broken] = False
            self._answer(*self.seats.hear(moved.next_obs, games))
            for game, info in moved.last_infos.items():
                self._finish(game, info)
                # A step tells one end of a game, so one that has ended again waits for the next.
                games[game] = goes_on and len(self._ended[game]) == 1
            for game in moved.broken:
                self._awaited[self.seats.of(game)], games[game] = -1, True
                self._broken.append(game)
            if starting := [*(moved.last_infos if goes_on else ()), *moved.broken]:
                for game in starting:
                    self._begin(game, self._lineup[game] + (game not in moved.broken))
                self.seats.hear(moved.obs, np.isin(np.arange(self.games), starting))
            games &= ~self._has_a_learner_to_move()
        raise RunFailure(
            f"The other agents made {_MOST_MOVES:,} moves without a learner's turn or an end. "
            "Give the game a limit with env.max_episode_steps."
        )

    def _let_others_move(self, games: np.ndarray) -> None:
        others = self.seats.acts & (self._row_of < 0) & games.repeat(self.seats.agents)
        for player, own in ((self.teammate, self._in_team), (self.opponent, ~self._in_team)):
            if len(seats := np.flatnonzero(others & own)):
                moves = player.act(seats, self.seats.obs, self.seats.earned[:, 0], self._generator)
                self._moves[seats], self.seats.earned[seats] = moves.reshape(len(seats), -1), 0.0

    def _answer(self, seats: np.ndarray, ends: np.ndarray) -> None:
        """Complete the step of each learner among `seats`: it is to move again, or has ended."""
        awaited = self._awaited[seats] >= 0
        seats, ends, result = seats[awaited], ends[awaited], self._result
        rows, self._awaited[seats] = self._awaited[seats], -1
        for key, values in self.seats.obs.items():
            result.next_obs[key][rows] = values[seats]
        result.reward[rows], self._costs[rows] = self.seats.earned[seats].T
        result.terminated[rows], result.truncated[rows] = ends.T

    def _take_earned(self, games: np.ndarray) -> np.ndarray:
        """`[game, 2]`: the mean reward and cost of each team, that `games` have not told yet."""
        unscored = self.seats.unscored.reshape(self.games, -1, 2)
        team = self._in_team.reshape(self.games, -1, 1)
        earned = np.where(team & games[:, None, None], unscored, 0.0).sum(1) / team.sum(1)
        unscored[games] = 0.0
        return earned

    def _finish(self, game: int, info: dict[str, Any]) -> None:
        lineup = self.lineups[self._lineup[game]]
        fields, score = self.seats.result(game, lineup, info[FIELDS][OF_AGENTS])
        if score is not None:
            fields |= self.opponent.finish(game, score)
        earned = self._take_earned(np.arange(self.games) == game)[game].tolist()
        # Only now is it known how many of the team took part.
        took_part = int(self.seats.took_part[self.seats.of(game)][lineup.team].sum())
        last = {FIELDS: fields, SCALE: len(lineup.team) / max(took_part, 1), _EARNED: earned}
        self._ended.setdefault(game, []).append(last)

    def _begin(self, game: int, number: int) -> None:
        self._line_up(game, number % len(self.lineups))
        self.seats.clear(game)
        self.teammate.begin(game, self._generator)
        self.opponent.begin(game, self._generator)

    def _line_up(self, game: int, number: int) -> None:
        lineup, seats, first_row = self.lineups[number], self.seats.of(game), game * self._width
        learners = seats.start + np.array(lineup.learners)
        rows = first_row + np.arange(len(learners))
        self._lineup[game], self._row_of[seats], self._in_team[seats] = number, -1, False
        self._seat_of[first_row : first_row + self._width] = -1
        self._row_of[learners], self._seat_of[rows] = rows, learners
        self._in_team[seats][lineup.team] = True

    def _has_a_learner_to_move(self) -> np.ndarray:
        return np.any((self.seats.acts & (self._row_of >= 0)).reshape(self.games, -1), axis=1)

    def _show(self) -> Arrays:
        """A row without an agent shows the first seat, so that its values are valid."""
        for key, values in self.seats.obs.items():
            np.take(values, self._seat_of.clip(0), axis=0, out=self._result.obs[key])
        return self._result.obs


def games_of(envs: VectorEnv) -> AgentEnvs | None:
    """The games inside `envs`, if its env has agents."""
    return envs.core if isinstance(envs.core, AgentEnvs) else None


def instances_in(envs: VectorEnv) -> int:
    """How many instances of the env it steps. That is its rows, unless the env has agents."""
    games = games_of(envs)
    return games.games if games else envs.count


def scored_tasks(envs: VectorEnv) -> int:
    """How many tasks are scored apart. An agent is a task to the networks, but not here."""
    return 1 if games_of(envs) else envs.observations.tasks()
