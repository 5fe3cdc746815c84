"""The actor, and the plain data from which a policy's networks are built."""

from collections.abc import Mapping

from torch import Tensor, nn

from rltrain.config.options import Options
from rltrain.maths.distributions import Distribution
from rltrain.networks.body import make_body
from rltrain.networks.critics import EnsembleOptions
from rltrain.networks.heads import Head, HeadOptions, make_head
from rltrain.networks.normalizers import NormalizerOptions, ObservationNormalizer
from rltrain.networks.options import NetworkOptions
from rltrain.networks.value_head import ValueHead, ValueHeadOptions
from rltrain.spaces.actions import Actions, DiscreteActions
from rltrain.spaces.agents import Roster
from rltrain.spaces.observations import MASK, Observations, Part

Obs = Mapping[str, Tensor]


class Architecture(Options):
    """The spaces and the settings that shape a model. `Setup.architecture` makes one."""

    observations: Observations
    actions: Actions
    network: NetworkOptions
    normalizer: NormalizerOptions | None
    head: HeadOptions
    ensemble: EnsembleOptions | None = None
    values_cost: bool = False  # the critic has a second output
    value_head: ValueHeadOptions | None = None  # DQN's, unless it is plain
    agents: Roster | None = None  # of a PettingZoo env

    def critic_parts(self) -> dict[str, Part]:
        """What the critic encodes itself. Shared layers already carry the actor's parts."""
        parts = self.observations.parts
        if self.network.shared:
            return {key: part for key, part in parts.items() if part.privileged}
        if self.network.critic_reads == "privileged":
            return {key: p for key, p in parts.items() if p.privileged or p.kind == "task"}
        return parts

    def critic_reads_only_features(self) -> bool:
        """Then the features from acting give the values, without a second pass through a CNN."""
        return self.network.shared is True and not (self.critic_parts() or self.network.memory)


class Actor(nn.Module):
    """A normaliser, a body and a head: all that acting needs on the inference device.

    It is the only network that takes raw observations.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        network, observations = architecture.network.for_actor(), architecture.observations
        self.normalizer = ObservationNormalizer(observations, architecture.normalizer)
        self.body = make_body("actor", observations.for_actor().parts, network.hidden, network)
        actions, head, values = architecture.actions, architecture.head, architecture.value_head
        self.head: Head
        if values and isinstance(actions, DiscreteActions):
            self.head = ValueHead(self.body.size, actions, network, head, values)
        else:
            self.head = make_head(self.body.size, actions, network, head)

    def forward(self, obs: Obs, noise: Tensor, carry: Tensor) -> tuple[Tensor, ...]:
        """From raw observations to the env's actions, samples, log-probabilities and next carry."""
        features, carry = self.see(obs, carry)
        return *self.decide(features, obs, noise), carry

    def see(self, obs: Obs, carry: Tensor) -> tuple[Tensor, Tensor]:
        """From raw observations to features and the next carry."""
        return self.body.step(self.normalizer(obs), carry)

    def decide(self, features: Tensor, obs: Obs, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From features to the env's actions, the samples and their log-probabilities."""
        distribution = self.head(features, obs.get(MASK))
        sample = distribution.sample(noise)
        return self.head.to_env(sample), sample, distribution.log_prob(sample)

    def distribution(self, obs: Obs) -> Distribution:
        """The distribution of actions for normalised observations, such as a batch's."""
        return self.head(self.body(obs), obs.get(MASK))
