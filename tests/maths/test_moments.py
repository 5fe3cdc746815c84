import pytest
import torch
from scipy import stats

from rltrain.maths.moments import explained_variance, standardize, weighted_moments


def standardized(values, real):
    return standardize(values, weighted_moments(values[:, None], real)[:, 0], real.sum())


def test_standardize_keeps_a_small_spread_around_a_large_mean():
    assert standardized(torch.tensor([4096.0, 4096.5]), torch.ones(2)).tolist() == [-1, 1]


def test_standardize_ignores_padding_and_leaves_its_input():
    values = torch.tensor([1.0, 2.0, 6.0, 999.0])
    result = standardized(values, torch.tensor([1.0, 1, 1, 0]))
    assert result[:3].tolist() == pytest.approx(stats.zscore([1, 2, 6]), abs=1e-6)
    assert values.tolist() == [1, 2, 6, 999]


def test_standardize_keeps_a_single_sample():
    assert standardized(torch.tensor([-3.0, 5.0]), torch.tensor([1.0, 0.0]))[0] == -3


@pytest.mark.parametrize(
    ("predictions", "targets", "expected"),
    [([0, 4], [0, 4], 1), ([9, 9], [0, 4], 0), ([1, 3], [0, 4], 0.75), ([1, 2], [3, 3], 0)],
)
def test_explained_variance(predictions, targets, expected):
    assert explained_variance(*torch.tensor([predictions, targets]).float()) == expected
