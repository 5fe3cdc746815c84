"""Trains an ensemble of action-value critics, for a categorical actor of discrete actions."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rltrain.algorithms.interface import Setup
from rltrain.algorithms.parts.q_critics import ActorQOptions, QCritics
from rltrain.data.batch import Batch
from rltrain.maths.distributions import pick
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.critics import QEnsemble
from rltrain.runtime.draws import Draws, as_uniform


class ChoiceCritics(QCritics):
    """Critics of discrete actions. Where `QCritics` takes an action, it takes the probabilities.

    Its values and targets are exact means over the actions. A head whose targets cannot be
    averaged, such as one of quantiles, learns from one action that is drawn.
    """

    def __init__(
        self,
        model: ActorQ,
        options: ActorQOptions,
        setup: Setup,
        draws: Draws,
        ensemble: QEnsemble | None = None,
    ) -> None:
        super().__init__(model, options, setup, draws, ensemble)
        if not self._online.critic_head.averages_targets:
            self._action_draws = draws.integers(options.batch_size, self._online.choices)

    @torch.no_grad()
    def targets(self, batch: Batch, next_action: Tensor, bonus: Tensor | float) -> Tensor:
        """The critic head's target, for the probabilities `next_action`, `[B, choices]`."""
        outputs, reward = self.target.module(batch.next_obs), batch.reward + batch.discount * bonus
        if not self._online.critic_head.averages_targets:
            # The first of exponential clocks, whose rates are the probabilities.
            drawn = (next_action / -as_uniform(self._action_draws).log()).argmax(-1)
            return self.target_of(pick(outputs.mT, drawn[:, None]), reward, batch.discount)
        reward, discount = (x[:, None].expand_as(next_action) for x in (reward, batch.discount))
        each = self.target_of(outputs.flatten(1, 2), reward.flatten(), discount.flatten())
        return (next_action[..., None] * each.unflatten(1, next_action.shape)).sum(2)

    def score(self, obs: Mapping[str, Tensor], action: Tensor) -> Tensor:
        """The mean value, `[B]`, under the probabilities `action`."""
        with torch.no_grad():
            values = self._for_actor(self._online.values(self._online(obs)).flatten(1))
        return (action * values.view_as(action)).sum(-1)

    def _outputs_taken(self, batch: Batch) -> Tensor:
        return pick(self._online(batch.obs).mT, batch.sample[:, None])


def make_critics(
    model: ActorQ,
    options: ActorQOptions,
    setup: Setup,
    draws: Draws,
    ensemble: QEnsemble | None = None,
) -> QCritics:
    """The kind of `QCritics` that suits the model's actions."""
    kind = ChoiceCritics if model.critic.choices else QCritics
    return kind(model, options, setup, draws, ensemble)
