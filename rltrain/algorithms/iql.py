"""Implicit Q-learning (Kostrikov et al., 2021): it never asks about an action outside the data."""

import math
from typing import Annotated, ClassVar

import torch
from torch import Tensor

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.experience import open_source
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.algorithms.parts.imitation import Imitation, imitating_head
from rltrain.algorithms.parts.q_critics import (
    ActorQOptions,
    CriticOptions,
    make_actor_q,
    make_critics,
)
from rltrain.config.options import Count, Fraction, NonNegative, Positive, Unused
from rltrain.data.batch import Batch
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.maths.distributions import pick
from rltrain.maths.losses import expectile_loss
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.critics import ValueCritic
from rltrain.networks.heads import BoxHead, HeadOptions
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.actions import DiscreteActions


class IQLOptions(ActorQOptions):
    offline = True

    critic: Annotated[
        CriticOptions,
        Unused(
            "IQL always takes the critics' minimum", only=("target_reduction", "actor_reduction")
        ),
    ]
    actor_delay: Annotated[Count, Unused("IQL's actor does not affect its critics")]
    expectile: Fraction
    advantage_weight: NonNegative
    normalize_advantage: bool
    max_weight: Positive


class IQL:
    """Values each state by the better actions that the data has there, and imitates those."""

    options_type: ClassVar[type[AlgorithmOptions]] = IQLOptions
    model_type: ClassVar[type[ActorQ]] = ActorQ

    def __init__(self, options: IQLOptions, setup: Setup) -> None:
        is_discrete = isinstance(setup.actions, DiscreteActions)
        head = (
            imitating_head(setup.actions) if is_discrete else HeadOptions(kind="squashed_gaussian")
        )
        self.options, self.model = options, make_actor_q(options, setup, head, self.model_type)
        if self.model.critic.critic_head.size > 1:
            raise BadInput("IQL's critics are scalar. Leave out algo.critic.atoms and quantiles.")
        actor, architecture = self.model.actor, self.model.architecture
        self.exploration = Sampling(actor.head, setup.num_envs, setup.seeds)
        self.experience = open_source(options, setup, self.model)
        self.critics = make_critics(self.model, options, setup, self.experience.draws)
        self.value = setup.place(
            ValueCritic(
                actor.shared.encoded(architecture.critic_parts()),
                architecture.network,
                0,
                values_cost=False,
            )
        )
        self.optimizer = Adam(actor.own_parameters(), options.optimizer)
        self.value_optimizer = Adam(self.value.parameters(), options.optimizer)
        self.schedules = Hyperparameters(setup.device, **options.rates())
        self.metrics = Averages(setup.device)
        self.state = StateGroup(
            experience=self.experience,
            model=self.model,
            critics=self.critics,
            value=self.value,
            optimizer=self.optimizer,
            value_optimizer=self.value_optimizer,
            metrics=self.metrics,
        )
        self._run_learn = setup.compiler.add(self.learn)

    def update(self, rollout: Rollout, progress: float) -> None:
        self.schedules.advance(progress)
        for _ in self.experience.add(rollout):
            self._run_learn()

    def learn(self) -> None:
        """Update the states' values, the actor and the critics from one batch. Runs compiled."""
        batch = self.experience.batch()
        with torch.no_grad():
            later = self.value(self.value.body(batch.next_obs))[None]
            target = self.model.critic.critic_head.target(later, None, batch.reward, batch.discount)
        self._learn_actor(batch, self._learn_values(batch))
        self.critics.fit(batch, target, self.schedules["critic_lr"])
        self.critics.target.follow(self.options.tau)

    def _learn_values(self, batch: Batch) -> Tensor:
        """Move V toward an expectile of Q over the data's actions. Returns Q - V from before."""
        critic, head = self.critics.target.module, self.model.actor.head
        with torch.no_grad():
            if isinstance(head, BoxHead):
                q = critic.values(critic(batch.obs, head.to_unit(batch.sample)))
            else:
                q = pick(critic.values(critic(batch.obs)), batch.sample)
        values = self.value(self.value.body(batch.obs))[:, 0]
        advantages = q.amin(0) - values
        loss = batch.mean(expectile_loss(advantages, self.options.expectile))
        (gradient,) = flat_gradients(loss, self.value_optimizer)
        self.value_optimizer.step(gradient, self.schedules["critic_lr"])
        self.metrics.add(value_loss=loss, value=batch.mean(values))
        return advantages.detach()

    def _learn_actor(self, batch: Batch, advantages: Tensor) -> None:
        options, actor = self.options, self.model.actor
        if options.normalize_advantage:
            advantages = advantages / (batch.mean(advantages.square()) + 1e-12).sqrt()
        weights = (
            (options.advantage_weight * advantages).clamp(max=math.log(options.max_weight)).exp()
        )
        imitation = Imitation(actor.head, actor.distribution(batch.obs), batch.sample)
        loss = batch.mean(weights * imitation.losses)
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        imitation.fit_deviations(weights)
        self.metrics.add(actor_loss=loss, grad_norm=norm, weight=batch.mean(weights))

    def take_metrics(self) -> dict[str, float]:
        return self.critics.take_metrics() | self.metrics.take() | self.schedules.current
