"""Elo ratings: a lead of 400 points stands for odds of ten to one."""

import numpy as np

FIRST_RATING = 1200.0
_SCALE = 400.0


def expected_score(rating: float, other: float) -> float:
    """The mean score of a player against another, where a win is 1 and a draw 0.5."""
    return 1 / (1 + 10 ** ((other - rating) / _SCALE))


def fit_ratings(points: np.ndarray) -> np.ndarray:
    """The most likely ratings, with a mean of `FIRST_RATING`. `points[i, j]` is i's against j.

    Each pair gets one further draw, so a player that never loses still has a finite rating.
    The iteration is Zermelo's (1929) for the Bradley-Terry model.
    """
    points = points + 0.5 * (1 - np.eye(len(points)))
    games, strength = points + points.T, np.ones(len(points))
    for _ in range(100_000):
        before = strength
        strength = points.sum(1) / (games / (before[:, None] + before)).sum(1)
        strength = np.sqrt(strength * before)  # two players would otherwise swing back and forth
        strength /= np.exp(np.log(strength).mean())
        if np.allclose(strength, before, rtol=1e-10, atol=0):
            break
    return FIRST_RATING + _SCALE * np.log10(strength)
