import pytest
import torch
from torch import nn
from torch.testing import assert_close


def widths(module):
    return [layer.out_features for layer in module.modules() if isinstance(layer, nn.Linear)]


@pytest.mark.parametrize(
    ("words", "critic"),
    [
        ([], [16, 1]),
        (["network.critic_hidden=[5,6]"], [5, 6, 1]),
        (["network.critic_hidden=[]"], [1]),
        (["network.shared=true"], [1]),
        (["network.shared=true", "network.critic_hidden=[5]"], [5, 1]),
    ],
)
def test_the_layers_follow_the_config(build, words, critic):
    model = build("env=CartPole-v1", *words).trainer.algorithm.model
    assert (widths(model.actor), widths(model.critic)) == ([16, 2], critic)
    model.value({"obs": torch.ones(3, 4)}).sum().backward()
    reaches_the_actor = model.actor.body.mlp.layers[0].weight.grad is not None
    assert reaches_the_actor == ("network.shared=true" in words)


def test_initial_weights_are_orthogonal_with_the_usual_gains(build):
    model = build("env=CartPole-v1").trainer.algorithm.model
    layers = model.actor.body.mlp.layers[0], model.actor.head.logits, model.critic.head
    for layer, gain in zip(layers, (2**0.5, 0.01, 1.0), strict=True):
        singular_values = torch.linalg.svdvals(layer.weight)
        assert_close(singular_values, torch.full_like(singular_values, gain))
        assert not layer.bias.any()
    plain = build("env=CartPole-v1", "network.orthogonal=false").trainer.algorithm.model
    assert plain.critic.head.bias.any()
