import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import minimize
from scipy.special import log_expit

from rltrain.maths.ratings import expected_score, fit_ratings


def test_400_points_are_odds_of_ten_to_one():
    assert expected_score(1600, 1200) == pytest.approx(10 / 11)
    assert fit_ratings(np.array([[0, 9.5], [0.5, 0]])) == pytest.approx([1400, 1000])


@given(st.integers(2, 5).flatmap(lambda n: arrays(int, (n, n), elements=st.integers(0, 100))))
def test_ratings_are_the_maximum_of_the_likelihood(points):
    others = 1 - np.eye(len(points))
    points = points * others

    def surprise(strengths):
        leads = strengths[:, None] - strengths
        return -((points + 0.5 * others) * log_expit(leads)).sum() + strengths.mean() ** 2

    best = minimize(surprise, np.zeros(len(points))).x
    assert fit_ratings(points) == pytest.approx(1200 + 400 * best / np.log(10), abs=0.5)
