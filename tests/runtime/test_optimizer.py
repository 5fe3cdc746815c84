import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rltrain.runtime.optimizer import Adam, AdamOptions, flat_gradients

OPTIONS = AdamOptions(epsilon=1e-5, beta1=0.9, beta2=0.999, weight_decay=0.1, max_grad_norm=0.5)


@given(
    st.builds(
        AdamOptions,
        epsilon=st.floats(1e-8, 1e-2),
        beta1=st.floats(0, 0.99),
        beta2=st.floats(0, 0.9999),
        weight_decay=st.floats(0, 0.5),
        max_grad_norm=st.none() | st.floats(0.01, 10),
    )
)
def test_it_matches_adamw_step_for_step(options):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
    theirs = copy.deepcopy(ours)
    adam = Adam(ours.parameters(), options)
    adamw = torch.optim.AdamW(
        theirs.parameters(),
        betas=(options.beta1, options.beta2),
        eps=options.epsilon,
        weight_decay=options.weight_decay,
    )
    for lr in torch.linspace(0.02, 0.001, 8, dtype=torch.float64):
        inputs = torch.randn(5, 3, dtype=torch.float64)
        norm = adam.step(*flat_gradients(ours(inputs).square().sum(), adam), lr)

        adamw.zero_grad()
        theirs(inputs).square().sum().backward()
        limit = options.max_grad_norm or torch.inf
        assert_close(norm, nn.utils.clip_grad_norm_(theirs.parameters(), limit))
        adamw.param_groups[0]["lr"] = lr.item()
        adamw.step()
        assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("value", "enabled", "moves"),
    [(torch.nan, True, False), (torch.inf, True, False), (1.0, False, False), (1.0, True, True)],
)
def test_a_bad_or_disabled_step_changes_nothing(value, enabled, moves):
    adam = Adam(nn.Linear(2, 1).parameters(), OPTIONS)
    adam.step(torch.ones(3), torch.tensor(0.1))
    state = {"weights": adam.weights, **adam.state_dict()}
    before = copy.deepcopy(state)
    adam.step(torch.tensor([1.0, value, 2.0]), torch.tensor(0.1), torch.tensor(enabled))
    assert [torch.equal(state[name], before[name]) for name in state] == [not moves] * 4


def test_the_moments_of_an_idle_weight_become_zero_and_never_subnormal():
    options = OPTIONS.model_copy(update={"beta2": 0.9, "weight_decay": 0.0})
    adam = Adam(nn.Linear(1, 1).parameters(), options)
    adam.step(torch.tensor([0.1, -0.1]), torch.tensor(0.1))
    for _ in range(800):
        adam.step(torch.zeros(2), torch.tensor(0.1))
        moments = torch.cat([adam.mean, adam.mean_square]).abs()
        assert ((moments == 0) | (moments >= torch.finfo(torch.float32).tiny)).all()
    assert not moments.any()
