"""The networks of a policy, built from plain data. Only `Actor.forward` takes raw observations."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rltrain.envs.spaces import Actions, Observations, Part
from rltrain.maths.distributions import Distribution
from rltrain.networks.body import Body
from rltrain.networks.critics import EnsembleOptions, QEnsemble, ValueCritic
from rltrain.networks.heads import HeadOptions, make_head
from rltrain.networks.layers import NetworkOptions
from rltrain.networks.normalizers import NormalizerOptions, ObservationNormalizer
from rltrain.options import Options


class Architecture(Options):
    observations: Observations
    actions: Actions
    network: NetworkOptions
    normalizer: NormalizerOptions | None
    head: HeadOptions
    ensemble: EnsembleOptions | None = None

    def critic_parts(self) -> dict[str, Part]:
        """What the critic encodes itself. Shared layers already carry the actor's parts."""
        parts = self.observations.parts
        if self.network.shared:
            return {key: part for key, part in parts.items() if part.privileged}
        if self.network.critic_reads == "privileged":
            return {key: p for key, p in parts.items() if p.privileged or p.kind == "task"}
        return parts


class Actor(nn.Module):
    """All that acting needs, and so all that crosses to the inference device."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        network, observations = architecture.network.for_actor(), architecture.observations
        self.normalizer = ObservationNormalizer(observations, architecture.normalizer)
        self.body = Body(observations.for_actor().parts, network.hidden, network)
        self.head = make_head(self.body.size, architecture.actions, network, architecture.head)

    def forward(self, obs: Mapping[str, Tensor], noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From raw observations to the env's actions, the samples and their log-probabilities."""
        distribution = self.distribution(self.normalizer(obs))
        sample = distribution.sample(noise)
        return self.head.to_env(sample), sample, distribution.log_prob(sample)

    def distribution(self, obs: Mapping[str, Tensor]) -> Distribution:
        return self.head(self.body(obs))


class Model(nn.Module):
    """What a policy file holds."""

    reward_unit: Tensor  # for each task, what a value of 1 is worth in the env's rewards

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.actor = Actor(architecture)
        self.register_buffer("reward_unit", torch.ones(architecture.observations.tasks()))


class ActorCritic(Model):
    """With a critic of states. Shared layers belong to the actor."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._shared = architecture.network.shared
        features = self.actor.body.size if self._shared else 0
        self.critic = ValueCritic(architecture.critic_parts(), architecture.network, features)

    def forward(self, obs: Mapping[str, Tensor]) -> tuple[Distribution, Tensor]:
        features = self.actor.body(obs)
        value = self.critic(obs, features) if self._shared else self.critic(obs)
        return self.actor.head(features), value

    def value(self, obs: Mapping[str, Tensor]) -> Tensor:
        return self.critic(obs, self.actor.body(obs)) if self._shared else self.critic(obs)


class ActorQ(Model):
    """With an ensemble of critics of continuous actions."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        assert architecture.ensemble
        parts, size = architecture.critic_parts(), self.actor.head.size
        self.critic = QEnsemble(parts, architecture.network, size, architecture.ensemble)


def make_model(architecture: Architecture) -> Model:
    if architecture.head.kind == "greedy":  # its actor gives the values of the actions
        return Model(architecture)
    return ActorQ(architecture) if architecture.ensemble else ActorCritic(architecture)
