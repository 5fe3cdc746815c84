"""The networks of a policy, built from plain data."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rltrain.envs.spaces import Actions, Observations
from rltrain.maths.distributions import Distribution
from rltrain.networks.body import MLP, Body, NetworkOptions, linear
from rltrain.networks.heads import HeadOptions, make_head
from rltrain.networks.normalizers import NormalizerOptions, ObservationNormalizer
from rltrain.options import Options


class Architecture(Options):
    observations: Observations
    actions: Actions
    network: NetworkOptions
    normalizer: NormalizerOptions | None
    head: HeadOptions


class Actor(nn.Module):
    """All that acting needs, and so all that crosses to the inference device."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        network = architecture.network
        self.normalizer = ObservationNormalizer(architecture.observations, architecture.normalizer)
        self.body = Body(architecture.observations, network.hidden, network)
        self.head = make_head(self.body.size, architecture.actions, network, architecture.head)

    def forward(self, obs: Mapping[str, Tensor], noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From raw observations to the env's actions, the samples and their log-probabilities."""
        distribution = self.head(self.body(self.normalizer(obs)))
        sample = distribution.sample(noise)
        return self.head.to_env(sample), sample, distribution.log_prob(sample)


class ValueCritic(nn.Module):
    unit: Tensor  # what a value of 1 is worth in the env's rewards

    def __init__(self, body: Body | MLP, network: NetworkOptions) -> None:
        super().__init__()
        self.body = body
        self.head = linear(body.size, 1, 1.0, network)
        self.register_buffer("unit", torch.ones(()))

    def forward(self, inputs: Mapping[str, Tensor] | Tensor) -> Tensor:
        return self.head(self.body(inputs)).squeeze(-1)


class ActorCritic(nn.Module):
    """Its methods take normalised observations. Shared layers belong to the actor."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.actor = Actor(architecture)
        network = architecture.network
        self._shared = network.shared
        body: Body | MLP
        if network.shared:
            body = MLP(self.actor.body.size, network.critic_hidden or [], network)
        else:
            hidden = network.hidden if network.critic_hidden is None else network.critic_hidden
            body = Body(architecture.observations, hidden, network)
        self.critic = ValueCritic(body, network)

    def forward(self, obs: Mapping[str, Tensor]) -> tuple[Distribution, Tensor]:
        features = self.actor.body(obs)
        return self.actor.head(features), self.critic(features if self._shared else obs)

    def value(self, obs: Mapping[str, Tensor]) -> Tensor:
        return self.critic(self.actor.body(obs) if self._shared else obs)
