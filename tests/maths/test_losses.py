"""Each loss against SciPy, torch.distributions or arithmetic written out by cases."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from rltrain import maths

NUMBERS = st.floats(-20, 20)
PAIRS = st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=6)


def columns(pairs):
    return torch.tensor(pairs, dtype=torch.float64).unbind(1)


@given(PAIRS)
def test_the_errors_match_scipy(pairs):
    distances = np.array([a - b for a, b in pairs])
    np.testing.assert_allclose(maths.squared_error(*columns(pairs)), distances**2)
    np.testing.assert_allclose(maths.huber_error(*columns(pairs)), special.huber(1, distances))


@given(PAIRS)
def test_cross_entropy_is_entropy_plus_divergence(pairs):
    logits, others = columns(pairs)
    wanted, predicted = special.softmax(others.numpy()), special.softmax(logits.numpy())
    expected = stats.entropy(wanted) + stats.entropy(wanted, predicted)
    assert maths.cross_entropy(logits, torch.tensor(wanted)).item() == pytest.approx(expected)


@given(PAIRS)
def test_the_kl_estimate_is_never_negative_and_has_the_true_mean(pairs):
    old, new = (special.softmax(logits.numpy() / 4) for logits in columns(pairs))
    estimates = maths.approximate_kl(torch.tensor(np.log(new / old))).numpy()
    assert estimates.min() > -1e-12
    assert old @ estimates == pytest.approx(stats.entropy(old, new), abs=1e-9)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [
        (1.1, 2.0, -2.2, -2.0),
        (1.5, 2.0, -2.4, 0.0),  # nothing is gained beyond the clip
        (0.5, 2.0, -1.0, -2.0),  # but a step the wrong way is always undone
        (0.5, -2.0, 1.6, 0.0),
        (1.5, -2.0, 3.0, 2.0),
    ],
)
def test_the_surrogate_is_flat_only_where_the_ratio_has_gained_enough(
    ratio, advantage, loss, slope
):
    ratio = torch.tensor(ratio, requires_grad=True)
    found = maths.clipped_surrogate(ratio, torch.tensor(advantage), torch.tensor(0.2))
    assert [found.item(), torch.autograd.grad(found, ratio)[0].item()] == pytest.approx(
        [loss, slope]
    )


@given(PAIRS, st.floats(0.5, 5))
def test_the_soft_loss_is_the_divergence_from_the_softmax_of_the_values(pairs, temperature):
    logits, values = columns(pairs)
    policy, best = special.softmax(logits.numpy()), special.softmax(values.numpy() / temperature)
    losses = maths.soft_policy_loss(torch.tensor(np.log(policy)), values, temperature).numpy()
    expected = stats.entropy(policy, best) - special.logsumexp(values.numpy() / temperature)
    assert policy @ losses == pytest.approx(temperature * expected, abs=1e-8)


def test_a_weighted_mean_matches_numpy_and_is_zero_without_any_weight():
    values, weights = torch.tensor([[1.0, 2, 9], [3, 5, 7]]), torch.tensor([3.0, 1, 0])
    expected = np.average(values.numpy(), 1, weights.numpy()).mean()
    assert maths.weighted_mean(values, weights).item() == pytest.approx(expected)
    assert maths.weighted_mean(values, None) == 4.5
    assert maths.weighted_mean(values, 0 * weights) == 0
