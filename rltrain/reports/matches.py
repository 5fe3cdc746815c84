"""What `rltrain match` prints: each pair's games, and a rating for each player."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats  # type: ignore[import-untyped]

from rltrain.data.episodes import Episode
from rltrain.maths.ratings import fit_ratings
from rltrain.reports.statistics import student_interval
from rltrain.reports.text import aligned
from rltrain.runs.terminal import format_score


@dataclass(frozen=True)
class Pairing:
    """The games of two players, counted for the first."""

    first: str
    second: str
    wins: int
    draws: int
    losses: int
    points: float  # 1 for a win and 0.5 for a draw; among more sides, a share for each of them
    returns: tuple[list[float], list[float]]  # of each player, in the games that have ended

    @classmethod
    def of(cls, first: str, second: str, games: list[Episode]) -> "Pairing":
        """From the episodes of `first`. One that was cut has no result, and is a draw."""
        ended = [game for game in games if "win" in game]
        wins, losses = (sum(game[end] for game in ended) for end in ("win", "loss"))
        points = sum(game.get("points", game["win"] + game["draw"] / 2) for game in ended)
        points += (len(games) - len(ended)) / 2
        returns = [game["return"] for game in ended], [game["opponent_return"] for game in ended]
        return cls(first, second, wins, len(games) - wins - losses, losses, points, returns)

    def swapped(self) -> "Pairing":
        """The same games, counted for the second."""
        counts = self.losses, self.draws, self.wins
        points = sum(counts) - self.points
        return Pairing(self.second, self.first, *counts, points, self.returns[::-1])

    def counts(self) -> dict[str, int]:
        return {"wins": self.wins, "draws": self.draws, "losses": self.losses}

    def interval(self, count: int) -> list[float]:
        """The 95% Wilson interval of the share of the games that `count` stands for."""
        bounds = stats.binomtest(count, sum(self.counts().values())).proportion_ci(method="wilson")
        return [float(bounds.low), float(bounds.high)]


def ratings_of(pairings: list[Pairing]) -> dict[str, float]:
    """Each player's Elo rating, best first."""
    names = list(dict.fromkeys(name for own in pairings for name in (own.first, own.second)))
    points = np.zeros((len(names), len(names)))
    for own in pairings:
        first, second = names.index(own.first), names.index(own.second)
        points[first, second] = own.points
        points[second, first] = own.swapped().points
    rated = zip(names, fit_ratings(points).tolist(), strict=True)
    return dict(sorted(rated, key=lambda pair: -pair[1]))


def as_data(pairings: list[Pairing]) -> list[dict[str, Any]]:
    """The value of `rltrain match --json`."""
    ratings = ratings_of(pairings)
    return [
        {"first": own.first, "second": own.second, **own.counts()}
        | {f"{name}_interval": own.interval(count) for name, count in own.counts().items()}
        | _return_fields("first", own.returns[0])
        | _return_fields("second", own.returns[1])
        | {"first_rating": ratings[own.first], "second_rating": ratings[own.second]}
        for own in pairings
    ]


def as_text(pairings: list[Pairing]) -> str:
    """A table of the pairs, and one of the ratings."""
    headings = ["first", "second", "wins", "draws", "losses", "first's return", "second's return"]
    pairs = [
        [own.first, own.second]
        + ["{} ({:.0%} to {:.0%})".format(x, *own.interval(x)) for x in own.counts().values()]
        + [_return_text(returns) for returns in own.returns]
        for own in pairings
    ]
    ranked = [[name, f"{rating:.0f}"] for name, rating in ratings_of(pairings).items()]
    games = aligned([headings, *pairs], headings[2:])
    return f"{games}\n\n{aligned([['player', 'rating'], *ranked], ['rating'])}"


def _return_fields(side: str, returns: list[float]) -> dict[str, Any]:
    mean = float(np.mean(returns)) if returns else None
    return {f"{side}_return": mean, f"{side}_return_interval": student_interval(returns)}


def _return_text(returns: list[float]) -> str:
    if not (interval := student_interval(returns)):
        return format_score(returns[0]) if returns else "-"
    return " ± ".join(map(format_score, [float(np.mean(returns)), float(np.ptp(interval)) / 2]))
