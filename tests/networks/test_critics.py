import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.helpers import train_rounds

SAC = "algo=sac", "env=Pendulum-v1", "algo.critic.count=8"


def test_one_batched_product_equals_each_member_alone(build):
    critic = build(*SAC, "network.layer_norm=critic").trainer.algorithm.model.critic
    obs, actions = torch.randn(5, 3), torch.randn(5, 1)
    outputs = critic({"obs": obs}, actions)
    layers = critic.members.layers
    for member in range(8):
        x = torch.cat([obs, actions], 1)
        for linear, norm in ((layers[0], layers[1]), (layers[3], layers[4])):
            x = x @ linear.weight[member] + linear.bias[member]
            x = nn.functional.layer_norm(
                x, [16], norm.weight[member, 0], norm.bias[member, 0]
            ).relu()
        assert_close(outputs[member], x @ critic.head.weight[member] + critic.head.bias[member])


@pytest.mark.parametrize("atoms", ["null", "11"])
@pytest.mark.parametrize(("sharing", "shared"), [("none", 0), ("first_layer", 80), ("trunk", 352)])
def test_members_get_different_weights_and_gradients(build, sharing, shared, atoms):
    trainer = build(*SAC, f"algo.critic.sharing={sharing}", f"algo.critic.atoms={atoms}").trainer
    critic, moments = trainer.algorithm.model.critic, trainer.algorithm.critics.optimizer.mean
    assert sum(parameter.numel() for parameter in critic.body.parameters()) == shared
    assert len(critic.head.weight.flatten(1).unique(dim=0)) == 8
    train_rounds(trainer, 2)
    assert len(moments[-critic.head.bias.numel() :].view(8, -1).unique(dim=0)) == 8
