"""Critics: of states, or of actions as an ensemble."""

from collections.abc import Mapping
from typing import Annotated, Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from rltrain.config.options import Count, Natural, Needs, Options, Positive
from rltrain.networks.body import Body, make_body
from rltrain.networks.critic_heads import CriticHead, make_critic_head
from rltrain.networks.layers import MLP, EnsembleLinear, linear
from rltrain.networks.options import NetworkOptions
from rltrain.networks.sets import ItemFeatures
from rltrain.spaces.observations import Part


class EnsembleOptions(Options):
    """The keys of `algo.critic` that shape the networks."""

    count: Count
    sharing: Literal["none", "first_layer", "trunk"]
    atoms: Annotated[Count, Field(ge=2)] | None
    support: Annotated[Positive, Needs("atoms")]
    quantiles: Count | None
    dropped: Annotated[Natural, Needs("quantiles")]


class ValueCritic(nn.Module):
    """A critic of states: a body, and a linear output for the reward and for any cost."""

    def __init__(
        self, parts: Mapping[str, Part], network: NetworkOptions, shared: int, values_cost: bool
    ) -> None:
        """`shared` is the size of the features that it gets from the actor, or 0."""
        super().__init__()
        own = network.model_copy(update={"memory": None}) if shared else network
        self.body = make_body("critic", parts, network.critic_layers(), own, shared)
        self.head = linear(self.body.size, 1, 1.0, network)
        self.cost_head = linear(self.body.size, 1, 1.0, network) if values_cost else None

    def forward(self, features: Tensor) -> Tensor:
        """From its body's features to a column for the reward, and one for any cost."""
        if self.cost_head is None:
            return self.head(features)
        return torch.cat([self.head(features), self.cost_head(features)], -1)


class _Copies(nn.ModuleList):
    """A user's body for each member, which cannot be run as one batched product."""

    @property
    def size(self) -> int:
        return cast(Body, self[0]).size

    def forward(self, obs: Mapping[str, Tensor], *actions: Tensor) -> Tensor:
        return torch.stack([body(obs, *actions) for body in self])


class QEnsemble(nn.Module):
    """Critics of actions. `critic_head` says what each member's outputs mean.

    They read a continuous action of `action_size`, or have outputs for each of several `choices`.
    """

    def __init__(
        self,
        parts: Mapping[str, Part],
        network: NetworkOptions,
        action_size: int,
        options: EnsembleOptions,
        critic_head: CriticHead | None = None,
        choices: int = 0,
        items: Mapping[str, Part] | None = None,
    ) -> None:
        """`items` are the parts of a set, if the choices are its rows."""
        super().__init__()
        self.choices = choices
        hidden = network.critic_layers()
        shared = {"none": 0, "first_layer": 1, "trunk": len(hidden)}[options.sharing]
        self.body: Body | _Copies
        if network.critic_body:
            copies = 1 if options.sharing == "trunk" else options.count
            self.body = _Copies(
                make_body("critic", parts, [], network, action_size) for _ in range(copies)
            )
            hidden = []
        else:
            self.body = Body(parts, hidden[:shared], network, action_size)
        self.members = MLP(self.body.size, hidden[shared:], network, options.count)
        if critic_head is None:
            keys = options.atoms, options.support, options.quantiles, options.dropped
            critic_head = make_critic_head(*keys)
        self.critic_head = critic_head
        inputs, outputs = self.members.size, self.critic_head.size * (choices or 1)
        self.items = ItemFeatures(items, inputs, network, options.count) if items else None
        if self.items:
            inputs, outputs = self.items.size, self.critic_head.size
        self.head = EnsembleLinear(options.count, inputs, outputs, 1.0, network)

    def forward(self, obs: Mapping[str, Tensor], actions: Tensor | None = None) -> Tensor:
        """The outputs, `[members, B, size]`, for actions in [-1, 1].

        Critics of discrete actions take none, and give `[members, B, choices, size]`.
        """
        features = self.features(obs, actions)
        if self.items:
            features = self.items(obs, features)
            return self.head(features.flatten(1, 2)).unflatten(1, features.shape[1:3])
        outputs = self.head(features)
        return outputs.unflatten(-1, (self.choices, -1)) if self.choices else outputs

    def features(self, obs: Mapping[str, Tensor], actions: Tensor | None = None) -> Tensor:
        """The last hidden layer. It has an axis of members, unless they share all of it."""
        return self.members(self.body(obs) if actions is None else self.body(obs, actions))

    def values(self, outputs: Tensor) -> Tensor:
        """The expected returns, `[members, B]`."""
        return self.critic_head.values(outputs)
