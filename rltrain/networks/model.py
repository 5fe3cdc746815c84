"""A model is all the networks of a policy. It describes itself, and answers a loaded policy."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from rltrain.errors import BadInput
from rltrain.maths.distributions import Greedy
from rltrain.networks.actor import Actor, Architecture, Obs
from rltrain.networks.critic_heads import CriticHead
from rltrain.networks.deployed import Deployed
from rltrain.networks.normalizers import ReturnScale
from rltrain.spaces.actions import DiscreteActions


@dataclass(frozen=True)
class Query:
    """One observation that a loaded policy is asked about. Each tensor has one row."""

    obs: Obs  # normalised, with any privileged parts
    features: Tensor  # the actor's last hidden layer
    critic_carry: Tensor | None  # before this observation; None once the critic has missed one
    action: Any  # the env action that the caller named, or None
    own_action: Callable[[], Any]  # works out the policy's deterministic env action

    def chosen_action(self) -> np.ndarray:
        return np.array(self.own_action() if self.action is None else self.action)

    def chosen_index(self, space: DiscreteActions) -> int:
        """The place of `chosen_action` among the choices of `space`."""
        action = self.chosen_action()
        if action.size != 1 or action.item() - space.start not in range(space.choices):
            raise BadInput(f"{action} is not an action of {space}.")
        return int(action.item()) - space.start

    def of_choice(self, values: Tensor, space: DiscreteActions) -> Tensor:
        """Of a value for each choice, along the last axis, that of `chosen_action`."""
        return values[
            ..., self.chosen_index(space.model_copy(update={"choices": values.shape[-1]}))
        ]

    def known_critic_carry(self) -> Tensor:
        if self.critic_carry is None:
            raise BadInput(
                "The critic has a memory of its own, so it needs the privileged keys in every "
                "act() of the episode."
            )
        return self.critic_carry

    def require_no_action(self) -> None:
        """Refuse an action, for a network that reads none."""
        if self.action is not None:
            raise BadInput("Only a critic of continuous actions reads an action. Leave it out.")


class Model(nn.Module):
    """An actor and the scale of its rewards: what a policy file holds. Subclasses add critics.

    Loading a policy calls its class again, with the architecture and the `arguments`.
    """

    critic_carry_size = 0  # of a memory that the critic has for itself

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        vars(model)["_made_with"] = args, kwargs  # so that no subclass can forget to save one
        return model

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.actor = Actor(architecture)
        self.reward_scale = ReturnScale(architecture.observations.tasks())

    def arguments(self) -> dict[str, Any]:
        """What its constructor got after the architecture, by name. A policy file stores them."""
        args, kwargs = vars(self)["_made_with"]
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        given = dict(zip(names, args, strict=False)) | kwargs
        return {name: value for name, value in given.items() if not isinstance(value, Architecture)}

    def support(self) -> float | None:
        """The largest value that its critics can give, if there is one."""
        heads = (module for module in self.modules() if isinstance(module, CriticHead))
        return min((head.support for head in heads if head.support), default=None)

    def value_at(self, query: Query) -> Tensor:
        """The answer to `policy.value`, in scaled rewards. Here, from an actor of action values."""
        values, space = self._action_values(query), self.architecture.actions
        assert isinstance(space, DiscreteActions)
        return query.of_choice(values, space)

    def critic_features_at(self, query: Query) -> Tensor:
        """The answer to `policy.features(of="critic")`. An actor of action values is the critic."""
        self._action_values(query)
        query.require_no_action()
        return query.features[0]

    def advance_critic(self, obs: Obs, carry: Tensor) -> Tensor:
        """The critic's own memory after a normalised observation."""
        return carry

    def deployed(self) -> Deployed:
        """The module that `policy.act` runs, and that `rltrain export` writes."""
        return Deployed(self.actor, self.architecture)

    def _action_values(self, query: Query) -> Tensor:
        distribution = self.actor.choose(query.features, query.obs)
        if not isinstance(distribution, Greedy):
            raise BadInput(
                f"This policy's model, {type(self).__name__}, has no critic. If it is yours, "
                "give it the methods value_at and critic_features_at."
            )
        return distribution.values[0]
