"""A policy file says which model it holds."""

from pathlib import Path

import numpy as np
import pytest
import torch

import rltrain
from rltrain.errors import BadInput
from rltrain.networks import ActorCritic, Model
from rltrain.policy.files import snapshot
from rltrain.runtime.storage import save_tensors

OBS = np.float32([0.6, 0.8, -1.0])


class Biased(ActorCritic):
    def __init__(self, architecture, bias, *, factor=1.0):
        super().__init__(architecture)
        self.bias, self.factor = bias, factor

    def value_at(self, query):
        return self.factor * super().value_at(query) + self.bias


@pytest.fixture
def architecture(build):
    return build("env=Pendulum-v1").trainer.algorithm.model.architecture


def save(model, /, **changes):
    save_tensors(Path("policy.pt"), "policy", snapshot(model, {}) | changes)
    return "policy.pt"


def test_a_plain_model_with_a_gaussian_head_loads_untrusted_and_says_it_has_no_critic(architecture):
    model = Model(architecture)
    policy = rltrain.load(save(model))
    expected = 2 * model.actor.distribution({"obs": torch.tensor(OBS)[None]}).mean[0]
    np.testing.assert_allclose(policy.act(OBS), expected.detach(), atol=1e-6)
    with pytest.raises(BadInput, match="has no critic"):
        policy.value(OBS)


def test_a_users_model_gets_its_arguments_again_and_answers_for_its_value(architecture):
    policy = rltrain.load(save(Biased(architecture, 7.0, factor=0.0)), trust_code=True)
    assert policy.value(OBS) == 7


def test_an_argument_that_would_need_pickle_is_refused(architecture):
    with pytest.raises(BadInput, match="got a list as its bias"):
        save(Biased(architecture, [np.float64(7)]))


@pytest.mark.parametrize(
    ("kind", "arguments", "trust_code", "message"),
    [
        ("pathlib:Path", {}, False, "trust_code"),
        ("pathlib:Path", {}, True, "no longer a Model"),
        (f"{__file__}:Biased", {"renamed": 1}, True, "Has its code changed"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(
    architecture, kind, arguments, trust_code, message
):
    file = save(Model(architecture), model={"kind": kind, "arguments": arguments})
    with pytest.raises(BadInput, match=message):
        rltrain.load(file, trust_code=trust_code)
