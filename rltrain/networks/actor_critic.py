"""The models that have a critic: of states, or of continuous actions."""

import torch
from torch import Tensor

from rltrain.errors import BadInput
from rltrain.maths.distributions import Distribution
from rltrain.networks.actor import Architecture, Obs
from rltrain.networks.body import Body
from rltrain.networks.critic_heads import CriticHead
from rltrain.networks.critics import QEnsemble, ValueCritic
from rltrain.networks.heads import BoxHead
from rltrain.networks.memory import unroll
from rltrain.networks.model import Model, Query
from rltrain.networks.normalizers import ReturnScale
from rltrain.spaces.observations import MASK


class ActorCritic(Model):
    """An actor with a critic of states. Shared layers, and any memory in them, are the actor's.

    Its carry is the actor's followed by the critic's. Rows are `[T * B]` and time-major.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._shared, parts = architecture.network.shared, architecture.critic_parts()
        features = self.actor.body.size if self._shared else 0
        self.critic = ValueCritic(parts, architecture.network, features, architecture.values_cost)
        if architecture.values_cost:
            self.cost_scale = ReturnScale(architecture.observations.tasks())
        self.critic_carry_size = self.critic.body.carry_size
        self.carry_size = self.actor.body.carry_size + self.critic_carry_size

    def forward(self, obs: Obs, carries: Tensor | None = None) -> tuple[Distribution, Tensor]:
        """The distribution of actions and the values. With memory, pass `remember`'s carries."""
        features = self._actor_features(obs, carries)
        return self.actor.head(features, obs.get(MASK)), self._value(obs, carries, features)

    def value(self, obs: Obs, carries: Tensor | None = None) -> Tensor:
        """The values alone: `[rows, 1]`, or with a second column for the cost."""
        features = self._actor_features(obs, carries) if self._shared else None
        return self._value(obs, carries, features)

    def value_of(self, features: Tensor) -> Tensor:
        """The values, for a critic that reads nothing but the actor's features."""
        return self._value({}, None, features)

    def remember(self, obs: Obs, carry: Tensor, episode_start: Tensor) -> Tensor | None:
        """The carry after each row, from `carry` before the first. `episode_start` is `[T, B]`."""
        bodies: list[Body] = [self.actor.body, self.critic.body]
        memories = [body.memory for body in bodies if body.memory]
        codes = [body.encode(obs) for body in bodies if body.memory]
        return unroll(memories, codes, carry, episode_start) if memories else None

    def critic_features(self, obs: Obs, carries: Tensor | None, shared: Tensor | None) -> Tensor:
        """The critic's last hidden layer. `shared` is the actor's, if the critic builds on it."""
        body = self.critic.body
        if self._shared:
            return body(obs, shared)
        return body(obs) if carries is None else body.recall(carries[:, -body.carry_size :])

    def value_at(self, query: Query) -> Tensor:
        """The value of the observation."""
        if query.action is not None:
            raise BadInput("This policy's critic values states. Leave the action out.")
        return self.critic(self.critic_features_at(query)[None])[0, 0]

    def critic_features_at(self, query: Query) -> Tensor:
        """The critic's last hidden layer."""
        query.require_no_action()
        if self._shared:
            return self.critic.body(query.obs, query.features)[0]
        if query.critic_carry is None:
            raise BadInput(
                "The critic has a memory of its own, so it needs the privileged keys in every "
                "act() of the episode."
            )
        return self.critic.body.step(query.obs, query.critic_carry)[0][0]

    def advance_critic(self, obs: Obs, carry: Tensor) -> Tensor:
        """The critic's own memory after a normalised observation."""
        return self.critic.body.step(obs, carry)[1]

    def _actor_features(self, obs: Obs, carries: Tensor | None) -> Tensor:
        body = self.actor.body
        return body(obs) if carries is None else body.recall(carries[:, : body.carry_size])

    def _value(self, obs: Obs, carries: Tensor | None, shared: Tensor | None) -> Tensor:
        return self.critic(self.critic_features(obs, carries, shared))


class ActorQ(Model):
    """An actor with an ensemble of critics of continuous actions."""

    def __init__(self, architecture: Architecture, critic_head: CriticHead | None = None) -> None:
        """A subclass may pass its own `critic_head`, in place of the one that the options name."""
        super().__init__(architecture)
        assert architecture.ensemble
        parts, size = architecture.critic_parts(), self.actor.head.size
        self.critic = QEnsemble(
            parts, architecture.network, size, architecture.ensemble, critic_head
        )

    def value_at(self, query: Query) -> Tensor:
        """The members' mean value of the action."""
        return self.critic.values(self.critic(query.obs, self._unit_action(query))).mean()

    def critic_features_at(self, query: Query) -> Tensor:
        """The last hidden layer of each member, `[members, size]`."""
        rows = self.critic.features(query.obs, self._unit_action(query))
        return rows[..., 0, :].expand(len(self.critic.head.weight), -1)

    def _unit_action(self, query: Query) -> Tensor:
        head, action = self.actor.head, query.chosen_action()
        if not isinstance(head, BoxHead) or action.size != head.size:
            raise BadInput(f"{action} is not an action of {self.architecture.actions}.")
        return head.bounds.inverse(torch.from_numpy(action).float().reshape(1, -1))


def make_model(architecture: Architecture) -> Model:
    """The model that rltrain's own algorithms build for an architecture."""
    if architecture.head.kind == "greedy":  # its actor gives the values of the actions
        return Model(architecture)
    return ActorQ(architecture) if architecture.ensemble else ActorCritic(architecture)
