"""Twin Delayed DDPG (Fujimoto et al., 2018). DDPG and FastTD3 are configs of it."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.anchor import AnchoredOptions, anchors
from rltrain.algorithms.parts.costs import cost_critics
from rltrain.algorithms.parts.experience import open_source
from rltrain.algorithms.parts.exploration import ActionNoise, NoiseOptions
from rltrain.algorithms.parts.q_critics import QCritics, delayed_actor, make_actor_q
from rltrain.config.options import NonNegative
from rltrain.data.batch import Batch
from rltrain.data.rollout import Rollout
from rltrain.maths.schedules import value_at
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.heads import HeadOptions
from rltrain.runtime.optimizer import Adam, Target, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.actions import Actions


class TD3Options(AnchoredOptions):
    """The `algo` section of TD3."""

    fixed_keys = (*AnchoredOptions.fixed_keys, "target_actor")

    noise: NoiseOptions
    target_noise: NonNegative
    target_noise_clip: NonNegative
    target_actor: bool
    delay_targets: bool

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        unused = super().unused_keys(actions)
        if self.noise.kind != "ou":
            unused["noise.ou_pull"] = "algo.noise.kind is not ou"
        return unused


class TD3:
    """Learns a deterministic actor that climbs its critics' values."""

    options_type: ClassVar[type[AlgorithmOptions]] = TD3Options
    model_type: ClassVar[type[ActorQ]] = ActorQ

    def __init__(self, options: TD3Options, setup: Setup) -> None:
        self.options = options
        head = HeadOptions(kind="deterministic", noise=value_at(options.noise.std, 1.0))
        self.model = make_actor_q(options, setup, head, self.model_type)
        actor = self.model.actor
        self.exploration = ActionNoise(
            actor.head, setup.num_envs, setup.seeds, options.warmup_steps, options.noise
        )
        self.experience = open_source(options, setup, self.model)
        self.critics = QCritics(self.model, options, setup, self.experience.draws)
        self.limits = cost_critics(self.model, options, setup, self.experience.draws)
        self.optimizer = Adam(actor.parameters(), options.optimizer)
        self.anchors = anchors(actor, self.optimizer, options, setup)
        self.target = Target(actor, self.optimizer)
        self.schedules = Hyperparameters(setup.device, **options.rates(), noise=options.noise.std)
        self.constants = Hyperparameters(
            setup.device,
            tau=options.tau,
            target_noise=options.target_noise,
            target_noise_clip=options.target_noise_clip,
        )
        self.metrics = Averages(setup.device, ["actor_loss", "grad_norm"])
        self.state = StateGroup(
            model=self.model,
            experience=self.experience,
            critics=self.critics,
            optimizer=self.optimizer,
            target=self.target,
            metrics=self.metrics,
            **self.limits,
            **self.anchors,
        )
        self.smoothing = self.experience.draws.normal(options.batch_size, actor.head.size)
        self._learn = delayed_actor(options, setup, self.learn_both, self.learn_critics_only)

    def update(self, rollout: Rollout, progress: float) -> None:
        """Hand a round to the source of batches, and run the updates that are then due."""
        for costs in self.limits.values():
            costs.observe(rollout)
        self.run_updates(self.experience.add(rollout), progress)

    def run_updates(self, numbers: Iterable[int], progress: float) -> None:
        """Learn from one batch for each number that the source yields."""
        self.schedules.advance(progress)
        for number in numbers:
            self._learn(number)

    def learn_critics_only(self) -> None:
        """Update the critics from one batch. Runs compiled."""
        self._learn_critics(self.experience.batch())
        if not self.options.delay_targets:
            self._move_critics_targets()

    def learn_both(self) -> None:
        """Update the critics, then the actor, from one batch. Runs compiled."""
        batch = self.experience.batch()
        self._learn_critics(batch)
        no_noise = torch.zeros_like(self.smoothing)
        action = self.model.actor.distribution(batch.obs).sample(no_noise)
        losses = self.actor_losses(batch, action)
        for costs in self.limits.values():
            losses = costs.penalize(losses, batch.obs, action)
        for anchor in self.anchors.values():
            losses = losses + anchor.pull(batch, losses, action, no_noise)
        loss = batch.mean(losses)
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        self.metrics.add(actor_loss=loss, grad_norm=norm)
        self._move_critics_targets()
        if self.options.target_actor:
            self.target.follow(self.constants["tau"])

    def actor_losses(self, batch: Batch, action: Tensor) -> Tensor:
        """Each row's loss for the actor's own `action`. Runs compiled."""
        return -self.critics.score(batch.obs, action)

    def _learn_critics(self, batch: Batch) -> None:
        actor = self.target.module if self.options.target_actor else self.model.actor
        clip = self.constants["target_noise_clip"]
        noise = (self.constants["target_noise"] * self.smoothing).clamp(-clip, clip)
        with torch.no_grad():
            next_action = actor.distribution(batch.next_obs).sample(noise)
        target = self.critics.targets(batch, next_action, 0.0)
        self.experience.report(batch, self.critics.fit(batch, target, self.schedules["critic_lr"]))
        for costs in self.limits.values():
            costs.learn(batch, next_action, self.schedules["critic_lr"])

    def _move_critics_targets(self) -> None:
        for target in (self.critics.target, *(costs.target for costs in self.limits.values())):
            target.follow(self.constants["tau"])

    def take_metrics(self) -> dict[str, float]:
        """The metrics since the last call, and the scheduled values."""
        metrics = self.critics.take_metrics() | self.metrics.take() | self.schedules.current
        for part in (self.limits | self.anchors).values():
            metrics |= part.take_metrics()
        return metrics
