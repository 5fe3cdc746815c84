"""The models that have a critic: of states, or of actions."""

import torch
from torch import Tensor

from rltrain.errors import BadInput
from rltrain.maths.distributions import Distribution
from rltrain.networks.actor import Architecture, Obs
from rltrain.networks.body import Body
from rltrain.networks.critic_heads import CriticHead, ScalarHead
from rltrain.networks.critics import QEnsemble, ValueCritic
from rltrain.networks.heads import BoxHead
from rltrain.networks.memory import Memory, Remembered, unroll
from rltrain.networks.model import Model, Query
from rltrain.networks.normalizers import ReturnScale
from rltrain.spaces.actions import DiscreteActions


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
        return self.actor.choose(features, obs), self._value(obs, carries, features)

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

    def value_at(self, query: Query) -> Tensor:
        """The value of the observation."""
        if query.action is not None:
            raise BadInput("This policy's critic values states. Leave the action out.")
        return self.critic(self.critic_features_at(query)[None])[0, 0]

    def critic_features_at(self, query: Query) -> Tensor:
        query.require_no_action()
        if self._shared:
            return self.critic.body(query.obs, query.features)[0]
        return self.critic.body.step(query.obs, query.known_critic_carry())[0][0]

    def advance_critic(self, obs: Obs, carry: Tensor) -> Tensor:
        return self.critic.body.step(obs, carry)[1]

    def _actor_features(self, obs: Obs, carries: Tensor | None) -> Tensor:
        body = self.actor.body
        return body(obs) if carries is None else body.recall(carries[:, : body.carry_size])

    def _value(self, obs: Obs, carries: Tensor | None, shared: Tensor | None) -> Tensor:
        """`shared` are the actor's features, if the critic builds on them."""
        body = self.critic.body
        if self._shared:
            return self.critic(body(obs, shared))
        own = body(obs) if carries is None else body.recall(carries[:, -body.carry_size :])
        return self.critic(own)


class ActorQ(Model):
    """An actor with an ensemble of critics of actions, and under a cost limit a `cost_critic`."""

    def __init__(self, architecture: Architecture, critic_head: CriticHead | None = None) -> None:
        """A subclass may pass its own `critic_head`, in place of the one that the options name."""
        super().__init__(architecture)
        options, network = architecture.ensemble, architecture.network
        actions = architecture.actions
        assert options
        choices = actions.choices if isinstance(actions, DiscreteActions) else 0
        parts, items = (
            self.actor.shared.encoded(architecture.critic_parts()),
            architecture.scored_items(),
        )
        size = 0 if choices else self.actor.head.size
        self.critic = QEnsemble(parts, network, size, options, critic_head, choices, items)
        if architecture.values_cost:
            alone = options.model_copy(update={"count": 1})
            self.cost_critic = QEnsemble(parts, network, size, alone, ScalarHead(), choices, items)
            self.cost_scale = ReturnScale(architecture.observations.tasks())
        self.critic_carry_size = sum(memory.carry_size for memory in self._memories())

    def value_at(self, query: Query) -> Tensor:
        """The members' mean value of the action."""
        obs, actions = self._remembered(query), self.architecture.actions
        if isinstance(actions, DiscreteActions):
            return query.of_choice(self.critic.values(self.critic(obs)), actions).mean()
        return self.critic.values(self.critic(obs, self._unit_action(query))).mean()

    def critic_features_at(self, query: Query) -> Tensor:
        """The last hidden layer of each member, `[members, size]`."""
        if self.critic.choices:
            query.require_no_action()
        action = None if self.critic.choices else self._unit_action(query)
        rows = self.critic.features(self._remembered(query), action)
        return rows[..., 0, :].expand(len(self.critic.head.weight), -1)

    def advance_critic(self, obs: Obs, carry: Tensor) -> Tensor:
        memories = self._memories()
        own = zip(memories.items(), carry.chunk(len(memories), 1), strict=True)
        return torch.cat(
            [m.cell(before, m.gates(body.encode(obs))) for (m, body), before in own], 1
        )

    def _memories(self) -> dict[Memory, Body]:
        """The critics share one, unless each has a body of the user's."""
        bodies = (module for module in self.critic.modules() if isinstance(module, Body))
        return {body.memory: body for body in bodies if body.memory}

    def _remembered(self, query: Query) -> Obs:
        if not (memories := self._memories()):
            return query.obs
        own = query.known_critic_carry().chunk(len(memories), 1)
        carries = dict(zip(memories, own, strict=True))
        starts = torch.zeros(1, 1, dtype=torch.bool)
        return Remembered(query.obs, query.obs, starts, slice(None), carries)

    def _unit_action(self, query: Query) -> Tensor:
        head, action = self.actor.head, query.chosen_action()
        if not isinstance(head, BoxHead) or action.size != head.size:
            raise BadInput(f"{action} is not an action of {self.architecture.actions}.")
        return head.bounds.inverse(torch.from_numpy(action).float().reshape(1, -1))
