import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import huber_loss
from torch.testing import assert_close

from rltrain.maths.ensembles import quantile_loss
from rltrain.networks import QuantileHead


def test_the_loss_and_its_gradient_are_those_of_the_definition():
    torch.manual_seed(0)
    quantiles, values = (2 * torch.randn(size, dtype=torch.float64) for size in (5, 7))
    masses = torch.rand(7, dtype=torch.float64).softmax(0)
    quantiles.requires_grad_()
    expected = sum(
        mass * abs((i + 0.5) / 5 - float(value < quantile)) * huber_loss(quantile, value) / 5
        for i, quantile in enumerate(quantiles)
        for value, mass in zip(values, masses, strict=True)
    )
    actual = quantile_loss(quantiles, values, masses)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, quantiles) for loss in (actual, expected)))


@given(st.lists(st.integers(-3, 3), min_size=15, max_size=15), st.integers(0, 4), st.booleans())
def test_a_target_is_the_sorted_pool_without_its_top(numbers, dropped, pooled):
    outputs = torch.tensor(numbers).float().view(3, 1, 5)
    weights = torch.tensor([[1 / 3] * 3 if pooled else [0.0, 1.0, 0.0]]).T
    target = QuantileHead(5, dropped).target(outputs, weights, torch.ones(1), torch.tensor([0.5]))
    values, masses = target[0, 0].chunk(2)
    pool = sorted(numbers if pooled else numbers[5:10])
    kept = 1 + 0.5 * np.array(pool[: len(pool) - dropped * len(pool) // 5])
    for value in set(values.tolist()):
        assert abs(masses[values == value].sum() - np.mean(kept == value)) < 1e-5
