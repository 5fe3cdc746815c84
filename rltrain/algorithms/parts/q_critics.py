"""Trains an ensemble of action-value critics, for an actor of continuous or discrete actions."""

from collections.abc import Mapping
from typing import Annotated, Literal

import torch
from torch import Tensor

from rltrain.algorithms.interface import OffPolicyOptions, Setup
from rltrain.config.options import Count, Unused
from rltrain.data.batch import Batch
from rltrain.errors import BadInput
from rltrain.maths.distributions import pick
from rltrain.maths.ensembles import Reduction, member_weights, random_subset
from rltrain.maths.losses import ERRORS
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.critics import EnsembleOptions, QEnsemble
from rltrain.networks.heads import BoxHead, HeadOptions, is_bounded_box
from rltrain.runtime.draws import Draws, as_uniform
from rltrain.runtime.optimizer import Adam, Target, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages
from rltrain.spaces.actions import BoxActions, DiscreteActions

_TOO_MUCH_EDGE_MASS = 0.1


class CriticOptions(EnsembleOptions):
    """The `algo.critic` section."""

    loss: Annotated[
        Literal["squared", "huber"],
        Unused("a categorical critic learns by cross-entropy", lambda critic: critic.atoms),
        Unused("quantiles are learned by the quantile Huber loss", lambda critic: critic.quantiles),
    ]
    target_reduction: Literal[Reduction, "none"]
    actor_reduction: Reduction
    subset_size: Annotated[
        Count, Unused("neither reduction is subset_min", lambda critic: not critic.uses_subset())
    ]

    def uses_subset(self) -> bool:
        """Whether either reduction takes a random subset of the members."""
        return "subset_min" in (self.target_reduction, self.actor_reduction)


class ActorQOptions(OffPolicyOptions):
    """The keys of every algorithm with an actor and critics of actions."""

    fixed_keys = (
        *OffPolicyOptions.fixed_keys,
        *(f"critic.{key}" for key in EnsembleOptions.model_fields),
    )

    critic: CriticOptions
    actor_delay: Count


def make_actor_q(
    options: ActorQOptions, setup: Setup, head: HeadOptions, model_type: type[ActorQ] = ActorQ
) -> ActorQ:
    """Build and start the model, or refuse spaces and options that do not suit it."""
    is_discrete = isinstance(setup.actions, DiscreteActions)
    if not isinstance(setup.actions, DiscreteActions if head.kind == "categorical" else BoxActions):
        others = ", algo=sac or algo=dqn" if is_discrete else ""
        kinds = "continuous or Discrete" if head.kind == "squashed_gaussian" else "continuous"
        raise BadInput(f"{options.name} needs {kinds} actions. Use algo=ppo{others}.")
    if not (is_discrete or is_bounded_box(setup.actions)):
        raise BadInput(f"{options.name} needs bounds on every action. Add them, or use algo=ppo.")
    critic = options.critic
    if critic.uses_subset() and critic.subset_size > critic.count:
        raise BadInput(f"algo.critic.subset_size should be at most the count, {critic.count}.")
    if setup.network.critic_body and critic.sharing == "first_layer":
        raise BadInput(
            "network.critic_body is shared whole or not at all: use sharing=trunk or none."
        )
    ensemble = EnsembleOptions(**critic.model_dump(include=set(EnsembleOptions.model_fields)))
    return setup.start(model_type(setup.architecture(options, head, ensemble)))


class QCritics(StateGroup):
    """The critics of an `ActorQ`, with their target network, optimiser and metrics."""

    def __init__(
        self,
        model: ActorQ,
        options: ActorQOptions,
        setup: Setup,
        draws: Draws,
        ensemble: QEnsemble | None = None,
    ) -> None:
        """`ensemble` is the one to train, if that is not `model.critic`."""
        self._options, self._notify = options.critic, setup.notify
        self._online, self._head = ensemble or model.critic, model.actor.head
        self.optimizer = Adam(self._online.parameters(), options.optimizer)
        self.target = Target(self._online, self.optimizer)
        self._edge_advice = "Raise algo.critic.support, or use algo.normalize_reward=true."
        if options.hindsight:
            self._edge_advice = "Raise algo.critic.support, or lower algo.reward_scale."
        elif options.normalize_reward:
            self._edge_advice = "If SAC's entropy is the cause, lower algo.temperature."
        self._subset_draws = draws.integers(options.critic.count)
        if self._online.choices and not self._online.critic_head.averages_targets:
            self._action_draws = draws.integers(options.batch_size, self._online.choices)
        self._metrics = Averages(setup.device)
        # The reward's critics alone train a shared encoder, which has no target network.
        shared = [] if ensemble else [p for p in model.actor.shared.parameters() if p.requires_grad]
        self._encoding = {"encoder_optimizer": Adam(shared, options.optimizer)} if shared else {}
        super().__init__(
            optimizer=self.optimizer, target=self.target, sums=self._metrics, **self._encoding
        )

    def learn(self, batch: Batch, next_action: Tensor, bonus: Tensor | float, lr: Tensor) -> None:
        """One optimiser step toward `reward + discount * (Q'(next_obs, next_action) + bonus)`."""
        self.fit(batch, self.targets(batch, next_action, bonus), lr)

    def fit(self, batch: Batch, target: Tensor, lr: Tensor) -> Tensor:
        """One optimiser step toward `target`. Returns the unweighted losses, `[members, B]`."""
        return self.descend(batch, self._outputs_taken(batch), target, lr)

    def descend(self, batch: Batch, outputs: Tensor, target: Tensor, lr: Tensor) -> Tensor:
        """As `fit`, from the critics' `outputs` for the batch's own actions."""
        head = self._online.critic_head
        losses = head.loss(outputs, target, ERRORS[self._options.loss])
        loss = batch.mean(losses)
        # Summed over members, so that each learns as it would alone.
        gradient, *others = flat_gradients(
            len(losses) * loss, self.optimizer, *self._encoding.values()
        )
        with torch.no_grad():
            for optimizer, own in zip(self._encoding.values(), others, strict=True):
                optimizer.step(own, lr)
            q, norm = batch.mean(head.values(outputs)), self.optimizer.step(gradient, lr)
            self._metrics.add(critic_loss=loss, q=q, critic_grad_norm=norm, **head.metrics(target))
        return losses.detach()

    @torch.no_grad()
    def targets(self, batch: Batch, next_action: Tensor, bonus: Tensor | float) -> Tensor:
        """The critic head's target, `[members or 1, B, any]`, from the target network."""
        outputs = self.target.module(batch.next_obs, next_action)
        return self.target_of(outputs, batch.reward + batch.discount * bonus, batch.discount)

    def score(self, obs: Mapping[str, Tensor], action: Tensor) -> Tensor:
        """The value, `[B]`, that the actor climbs."""
        return self._for_actor(self._online.values(self._online(obs, action)))

    def take_metrics(self) -> dict[str, float]:
        """The metrics since the last call. It warns if the support is too narrow."""
        metrics = self._metrics.take()
        # The first, uniform distributions put 2 / atoms there.
        if metrics.get("edge_mass", 0) > _TOO_MUCH_EDGE_MASS + 2 / (self._options.atoms or 1):
            self._notify(
                "Values are piling up at the ends of the critics' support, and are cut off there. "
                + self._edge_advice
            )
        return metrics

    def _outputs_taken(self, batch: Batch) -> Tensor:
        assert isinstance(self._head, BoxHead)
        return self._online(batch.obs, self._head.to_unit(batch.sample))

    def target_of(self, outputs: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """The target for the next step's `outputs`, reduced over the members."""
        head, reduction = self.target.module.critic_head, self._options.target_reduction
        weights = None if reduction == "none" else self._weights(head.values(outputs), reduction)
        return head.target(outputs, weights, reward, discount)

    def _for_actor(self, values: Tensor) -> Tensor:
        return (self._weights(values.detach(), self._options.actor_reduction) * values).sum(0)

    def _weights(self, values: Tensor, reduction: Reduction) -> Tensor:
        in_subset = random_subset(self._subset_draws, self._options.subset_size)
        return member_weights(values, reduction, in_subset)


class ChoiceCritics(QCritics):
    """Critics of discrete actions. Where `QCritics` takes an action, it takes the probabilities.

    Its values and targets are exact means over the actions. A head whose targets cannot be
    averaged, such as one of quantiles, learns from one action that is drawn.
    """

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
