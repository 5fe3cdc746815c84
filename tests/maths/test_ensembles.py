from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltrain.maths.ensembles import member_weights, project, random_subset


@given(
    st.integers(0, 999),
    st.integers(2, 21),
    st.sampled_from([0.0, 2.0, -5.0, 5.0, 99.0]) | st.floats(-12, 12),
    st.sampled_from([0.0, 1.0]) | st.floats(0, 1),
)
def test_a_projection_spreads_each_mass_over_a_triangle(seed, count, reward, discount):
    probs = np.random.default_rng(seed).dirichlet(np.ones(count), 3)
    support = np.linspace(-5, 5, count)
    moved = np.clip(reward + discount * support, -5, 5)
    triangles = np.clip(1 - np.abs(moved[:, None] - support) / (10 / (count - 1)), 0, None)

    atoms = torch.tensor(reward + discount * support).float()
    projected = project(torch.tensor(probs).float(), atoms, 5.0).numpy()

    np.testing.assert_allclose(projected, probs @ triangles, atol=1e-5)
    np.testing.assert_allclose(projected.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(projected @ support, probs @ moved, atol=1e-5)


@pytest.mark.parametrize(
    ("reduction", "expected"), [("min", [1, 2]), ("mean", [3, 4]), ("subset_min", [3, 2])]
)
def test_reductions(reduction, expected):
    values = torch.tensor([[1.0, 4.0], [3.0, 6.0], [5.0, 2.0]])
    weights = member_weights(values, reduction, torch.tensor([False, True, True]))
    assert (weights * values).sum(0).tolist() == pytest.approx(expected)


def test_every_subset_comes_up_about_as_often():
    draws = torch.tensor(np.random.default_rng(0).integers(2**62, size=(1_200, 4)))
    counts = Counter(tuple(random_subset(row, 2).tolist()) for row in draws)
    assert {sum(subset) for subset in counts} == {2}
    assert list(counts.values()) == pytest.approx([200] * 6, rel=0.2)
