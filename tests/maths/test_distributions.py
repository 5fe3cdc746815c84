import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from torch import distributions as reference
from torch.testing import assert_close

from rltrain.maths.distributions import (
    Categorical,
    Gaussian,
    MultiCategorical,
    SideBySide,
    SquashedGaussian,
    kl_divergence,
    parameters_of,
)


def normals(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


@given(st.integers(0, 999))
def test_categorical_matches_torch(seed):
    logits = 3 * normals(seed, 5, 4)
    ours, theirs = Categorical(logits.log_softmax(-1)), reference.Categorical(logits=logits)
    sample = torch.tensor([0, 1, 2, 3, 1])
    assert_close(ours.log_prob(sample), theirs.log_prob(sample))
    assert_close(ours.entropy(logits), theirs.entropy())
    assert_close(ours.sample(torch.zeros(5, 4)), theirs.mode)


@given(st.integers(0, 999))
def test_gaussians_match_torch(seed):
    mean, log_std, sample = normals(seed, 3, 5, 2)
    ours = Gaussian(mean, log_std[0])
    theirs = reference.Independent(reference.Normal(mean, log_std[0].exp()), 1)
    squashed = reference.TransformedDistribution(theirs, reference.TanhTransform())
    assert_close(ours.log_prob(sample), theirs.log_prob(sample))
    assert_close(ours.entropy(sample), theirs.entropy())
    assert_close(SquashedGaussian(ours).log_prob(sample), squashed.log_prob(sample.tanh()))


def test_squashed_entropy_averages_to_the_integral():
    def minus_p_log_p(action):
        density = stats.norm.pdf(np.arctanh(action), 0.7, 0.5) / (1 - action**2)
        return -density * np.log(density) if density else 0.0

    noise = torch.tensor(stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000))[:, None]
    squashed = SquashedGaussian(Gaussian(torch.full_like(noise, 0.7), torch.tensor([0.5]).log()))
    expected, _ = integrate.quad(minus_p_log_p, -1, 1)
    assert squashed.entropy(noise).mean().item() == pytest.approx(expected, abs=1e-3)


def test_squashed_log_prob_is_exact_where_tanh_saturates():
    far = torch.tensor([[-80.0], [80.0]])
    log_prob = SquashedGaussian(Gaussian(far, torch.zeros(1))).log_prob(far)
    assert log_prob.tolist() == pytest.approx([stats.norm.logpdf(0) + 160 - np.log(4)] * 2)


@given(st.integers(0, 999))
def test_the_kl_of_every_kind_matches_torch(seed):
    def both(seed):
        mean, log_std = normals(seed, 5, 3), normals(seed + 1, 3)
        one, several = (normals(seed + 2, 5, *shape).log_softmax(-1) for shape in ([4], [2, 3]))
        parts = [SquashedGaussian(Gaussian(mean, log_std)), Categorical(one)]
        ours = SideBySide([*parts, MultiCategorical(Categorical(several))], [3, 1, 2], [3, 4, 6])
        choices = [reference.Categorical(logits=x) for x in (one[:, None], several)]
        return ours, [reference.Normal(mean, log_std.exp()), *choices]

    (old, their_old), (new, their_new) = both(seed), both(seed + 3)
    expected = sum(
        reference.kl_divergence(*pair).sum(1) for pair in zip(their_old, their_new, strict=True)
    )
    assert_close(kl_divergence(parameters_of(old), new), expected)
