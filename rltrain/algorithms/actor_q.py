"""What SAC and TD3 share: an actor that climbs critics of actions, held by any costs and anchor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Annotated, ClassVar

from torch import Tensor

from rltrain.algorithms.interface import Setup
from rltrain.algorithms.parts.anchor import Anchor, AnchoringOptions
from rltrain.algorithms.parts.costs import CostCritics, CostLimitOptions, make_costs
from rltrain.algorithms.parts.experience import open_source
from rltrain.algorithms.parts.q_critics import ActorQOptions, make_actor_q, make_critics
from rltrain.config.options import Needs
from rltrain.data.batch import Batch
from rltrain.data.rollout import Rollout
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.heads import HeadOptions
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import Stateful, StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters


class ActorQLearnerOptions(CostLimitOptions, ActorQOptions):
    """The keys that SAC and TD3 share."""

    fixed_keys = (*ActorQOptions.fixed_keys, *CostLimitOptions.fixed_keys, "anchor")
    handles_memory = True

    anchor: bool
    anchoring: Annotated[AnchoringOptions, Needs("anchor")]


class ActorQLearner(ABC):
    """Takes batches and updates the critics from each, and the actor from every `actor_delay`-th.

    A subclass gives the two kinds of update, and sets `exploration`, `state` and these:
    """

    schedules: Hyperparameters  # with `lr` and `critic_lr`
    constants: Hyperparameters  # with `tau`
    metrics: Averages

    model_type: ClassVar[type[ActorQ]] = ActorQ
    plans_ahead = True  # `update` can be planned on a tape

    def __init__(self, options: ActorQLearnerOptions, setup: Setup, head: HeadOptions) -> None:
        self.model = model = make_actor_q(options, setup, head, self.model_type)
        self.experience = open_source(options, setup, model)
        self.critics = make_critics(model, options, setup, self.experience.draws)
        self.optimizer = Adam(model.actor.own_parameters(), options.optimizer)
        # Each has one entry or none. Its key names its state.
        self.limits: dict[str, CostCritics] = {}
        self.anchors: dict[str, Anchor] = {}
        if costs := make_costs(options, setup, model, options.warmup_steps):
            self.limits["costs"] = CostCritics(costs, model, options, setup, self.experience.draws)
        if options.anchor:
            self.anchors["anchor"] = Anchor(model.actor, self.optimizer, options.anchoring, setup)
        self._actor_delay = options.actor_delay
        self._run_both = setup.compiler.add(self.learn_both)
        if options.actor_delay > 1:
            self._run_critics_only = setup.compiler.add(self.learn_critics_only)

    def state_with(self, **own: Stateful) -> StateGroup:
        """The state of the shared parts, and of a subclass's `own`."""
        return StateGroup(
            model=self.model,
            experience=self.experience,
            critics=self.critics,
            optimizer=self.optimizer,
            **own,
            metrics=self.metrics,
            **self.limits,
            **self.anchors,
        )

    def update(self, rollout: Rollout, progress: float) -> None:
        """Hand a round to the source of batches, and run the updates that are then due."""
        for limit in self.limits.values():
            limit.costs.observe(rollout)
        self.run_updates(self.experience.add(rollout), progress)

    def run_updates(self, numbers: Iterable[int], progress: float) -> None:
        """Learn from one batch for each number that the source yields."""
        self.schedules.advance(progress)
        for number in numbers:
            if number % self._actor_delay:
                self._run_critics_only()
            else:
                self._run_both()

    @abstractmethod
    def learn_critics_only(self) -> None:
        """Update the critics from one batch. Runs compiled."""

    @abstractmethod
    def learn_both(self) -> None:
        """Update the critics and the actor from one batch. Runs compiled."""

    def fit_critics(self, batch: Batch, next_action: Tensor, bonus: Tensor | float = 0.0) -> None:
        """Step toward `reward + discount * (Q'(next_obs, next_action) + bonus)`, and the cost's."""
        target, lr = self.critics.targets(batch, next_action, bonus), self.schedules["critic_lr"]
        self.experience.report(batch, self.critics.fit(batch, target, lr))
        for costs in self.limits.values():
            costs.learn(batch, next_action, lr)

    def move_critics_targets(self) -> None:
        """Move the target networks of the reward's and any cost's critics by `tau`."""
        for target in (self.critics.target, *(costs.target for costs in self.limits.values())):
            target.follow(self.constants["tau"])

    def step_actor(
        self, batch: Batch, losses: Tensor, action: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        """Step down each row's `losses`, with any cost and any anchor's pull. Returns metrics.

        The actor has drawn `action` with `noise`.
        """
        for costs in self.limits.values():
            losses = costs.penalize(losses, batch.obs, action)
        for anchor in self.anchors.values():
            losses = losses + anchor.pull(batch, losses, action, noise)
        loss = batch.mean(losses)
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        return {"actor_loss": loss, "grad_norm": norm}

    def take_metrics(self) -> dict[str, float]:
        metrics = self.critics.take_metrics() | self.metrics.take() | self.schedules.current
        for part in (self.limits | self.anchors).values():
            metrics |= part.take_metrics()
        return metrics
