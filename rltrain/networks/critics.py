"""Critics: of states, or of actions as an ensemble."""

from collections.abc import Mapping
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from rltrain.envs.spaces import Part
from rltrain.networks.body import Body
from rltrain.networks.layers import MLP, EnsembleLinear, NetworkOptions, linear
from rltrain.options import Count, Options, Positive


class EnsembleOptions(Options):
    count: Count
    sharing: Literal["none", "first_layer", "trunk"]
    atoms: Annotated[Count, Field(ge=2)] | None
    support: Positive


class ValueCritic(nn.Module):
    def __init__(self, parts: Mapping[str, Part], network: NetworkOptions, features: int) -> None:
        """`features` is the size of the layers that it shares with the actor, or 0."""
        super().__init__()
        self.body = Body(parts, network.critic_layers(), network, features)
        self.head = linear(self.body.size, 1, 1.0, network)

    def forward(self, obs: Mapping[str, Tensor], *features: Tensor) -> Tensor:
        return self.head(self.body(obs, *features)).squeeze(-1)


class QEnsemble(nn.Module):
    """Each member gives a value, or the logits of a distribution over `atoms`."""

    atoms: Tensor

    def __init__(
        self,
        parts: Mapping[str, Part],
        network: NetworkOptions,
        action_size: int,
        options: EnsembleOptions,
    ) -> None:
        super().__init__()
        hidden = network.critic_layers()
        shared = {"none": 0, "first_layer": 1, "trunk": len(hidden)}[options.sharing]
        self.body = Body(parts, hidden[:shared], network, action_size)
        self.members = MLP(self.body.size, hidden[shared:], network, options.count)
        outputs = options.atoms or 1
        self.head = EnsembleLinear(options.count, self.members.size, outputs, 1.0, network)
        self.categorical = options.atoms is not None
        atoms = torch.linspace(-options.support, options.support, outputs)
        self.register_buffer("atoms", atoms, persistent=False)

    def forward(self, obs: Mapping[str, Tensor], actions: Tensor) -> Tensor:
        """`[members, B, outputs]`, for actions in [-1, 1]."""
        return self.head(self.members(self.body(obs, actions)))

    def values(self, outputs: Tensor) -> Tensor:
        """`[members, B]`."""
        if self.categorical:
            return (outputs.softmax(-1) * self.atoms).sum(-1)
        return outputs.squeeze(-1)
