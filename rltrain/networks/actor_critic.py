"""The networks of a policy, built from plain data. Only `Actor` takes raw observations."""

from collections.abc import Mapping

from torch import Tensor, nn

from rltrain.config.options import Options
from rltrain.maths.distributions import Distribution
from rltrain.networks.body import Body, make_body
from rltrain.networks.critics import EnsembleOptions, QEnsemble, ValueCritic
from rltrain.networks.heads import HeadOptions, make_head
from rltrain.networks.memory import unroll
from rltrain.networks.normalizers import NormalizerOptions, ObservationNormalizer, ReturnScale
from rltrain.networks.options import NetworkOptions
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import MASK, Observations, Part

Obs = Mapping[str, Tensor]


class Architecture(Options):
    observations: Observations
    actions: Actions
    network: NetworkOptions
    normalizer: NormalizerOptions | None
    head: HeadOptions
    ensemble: EnsembleOptions | None = None
    values_cost: bool = False  # the critic has a second output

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
    """All that acting needs, and so all that crosses to the inference device."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        network, observations = architecture.network.for_actor(), architecture.observations
        self.normalizer = ObservationNormalizer(observations, architecture.normalizer)
        self.body = make_body("actor", observations.for_actor().parts, network.hidden, network)
        self.head = make_head(self.body.size, architecture.actions, network, architecture.head)

    def forward(self, obs: Obs, noise: Tensor, carry: Tensor) -> tuple[Tensor, ...]:
        """From raw observations to the env's actions, samples, log-probabilities and next carry."""
        features, carry = self.see(obs, carry)
        return *self.decide(features, obs, noise), carry

    def see(self, obs: Obs, carry: Tensor) -> tuple[Tensor, Tensor]:
        """From raw observations to features and the next carry."""
        return self.body.step(self.normalizer(obs), carry)

    def decide(self, features: Tensor, obs: Obs, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        distribution = self.head(features, obs.get(MASK))
        sample = distribution.sample(noise)
        return self.head.to_env(sample), sample, distribution.log_prob(sample)

    def distribution(self, obs: Obs) -> Distribution:
        """For an actor without memory, from normalised observations."""
        return self.head(self.body(obs), obs.get(MASK))


class Model(nn.Module):
    """What a policy file holds."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.actor = Actor(architecture)
        self.reward_scale = ReturnScale(architecture.observations.tasks())


class ActorCritic(Model):
    """With a critic of states. Shared layers, and any memory in them, belong to the actor.

    Its carry is the actor's followed by the critic's. Rows are `[T * B]` and time-major.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._shared, parts = architecture.network.shared, architecture.critic_parts()
        features = self.actor.body.size if self._shared else 0
        self.critic = ValueCritic(parts, architecture.network, features, architecture.values_cost)
        if architecture.values_cost:
            self.cost_scale = ReturnScale(architecture.observations.tasks())
        self.carry_size = self.actor.body.carry_size + self.critic.body.carry_size

    def forward(self, obs: Obs, carries: Tensor | None = None) -> tuple[Distribution, Tensor]:
        """With memory, `carries` are those that `remember` gave for these rows."""
        features = self._actor_features(obs, carries)
        return self.actor.head(features, obs.get(MASK)), self._value(obs, carries, features)

    def value(self, obs: Obs, carries: Tensor | None = None) -> Tensor:
        """`[rows, 1]`, or with a second column for the cost."""
        features = self._actor_features(obs, carries) if self._shared else None
        return self._value(obs, carries, features)

    def value_of(self, features: Tensor) -> Tensor:
        """For a critic that reads nothing but the actor's features."""
        return self._value({}, None, features)

    def remember(self, obs: Obs, carry: Tensor, episode_start: Tensor) -> Tensor | None:
        """The carry after each row, from `carry` before the first. `episode_start` is `[T, B]`."""
        bodies: list[Body] = [self.actor.body, self.critic.body]
        memories = [body.memory for body in bodies if body.memory]
        codes = [body.encode(obs) for body in bodies if body.memory]
        return unroll(memories, codes, carry, episode_start) if memories else None

    def critic_features(self, obs: Obs, carries: Tensor | None, shared: Tensor | None) -> Tensor:
        body = self.critic.body
        if self._shared:
            return body(obs, shared)
        return body(obs) if carries is None else body.recall(carries[:, -body.carry_size :])

    def _actor_features(self, obs: Obs, carries: Tensor | None) -> Tensor:
        body = self.actor.body
        return body(obs) if carries is None else body.recall(carries[:, : body.carry_size])

    def _value(self, obs: Obs, carries: Tensor | None, shared: Tensor | None) -> Tensor:
        return self.critic(self.critic_features(obs, carries, shared))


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
