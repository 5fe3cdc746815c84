"""What `rltrain match` prints: each pair's games, and a rating for each player."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats  # type: ignore[import-untyped]

from rltrain.maths.ratings import fit_ratings
from rltrain.reports.text import aligned, printable


@dataclass(frozen=True)
class Pairing:
    """The games of two players, counted for the first."""

    first: str
    second: str
    wins: int
    draws: int
    losses: int

    def counts(self) -> dict[str, int]:
        """The wins, draws and losses, by those names."""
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
        points[first, second] = own.wins + own.draws / 2
        points[second, first] = own.losses + own.draws / 2
    rated = zip(names, fit_ratings(points).tolist(), strict=True)
    return dict(sorted(rated, key=lambda pair: -pair[1]))


def as_data(pairings: list[Pairing]) -> list[dict[str, Any]]:
    """The value of `rltrain match --json`."""
    ratings = ratings_of(pairings)
    return [
        {"first": own.first, "second": own.second, **own.counts()}
        | {f"{name}_interval": own.interval(count) for name, count in own.counts().items()}
        | {"first_rating": ratings[own.first], "second_rating": ratings[own.second]}
        for own in pairings
    ]


def as_text(pairings: list[Pairing]) -> str:
    """A table of the pairs, and one of the ratings."""
    headings = ["first", "second", "wins", "draws", "losses"]
    pairs = [
        [printable(own.first), printable(own.second)]
        + ["{} ({:.0%} to {:.0%})".format(x, *own.interval(x)) for x in own.counts().values()]
        for own in pairings
    ]
    ranked = [[printable(name), f"{rating:.0f}"] for name, rating in ratings_of(pairings).items()]
    tables = (
        aligned([headings, *pairs], headings[2:]),
        aligned([["player", "rating"], *ranked], ["rating"]),
    )
    return "\n\n".join(table.rstrip() for table in tables)
