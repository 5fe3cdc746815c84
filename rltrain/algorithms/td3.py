"""Twin Delayed DDPG (Fujimoto et al., 2018). DDPG, FastTD3 and DrQ-v2 are configs of it."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from rltrain.algorithms.actor_q import ActorQLearner, ActorQLearnerOptions
from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.exploration import ActionNoise, NoiseOptions
from rltrain.config.options import NonNegative
from rltrain.data.batch import Batch
from rltrain.maths.schedules import Scheduled, value_at
from rltrain.networks.heads import HeadOptions
from rltrain.runtime.optimizer import Target
from rltrain.runtime.tensor_groups import Averages, Hyperparameters


class TD3Options(ActorQLearnerOptions):
    fixed_keys = (*ActorQLearnerOptions.fixed_keys, "target_actor")

    noise: NoiseOptions
    target_noise: Scheduled
    target_noise_clip: NonNegative
    target_actor: bool
    delay_targets: bool


class TD3(ActorQLearner):
    """Learns a deterministic actor that climbs its critics' values."""

    options_type: ClassVar[type[AlgorithmOptions]] = TD3Options

    def __init__(self, options: TD3Options, setup: Setup) -> None:
        self.options = options
        head = HeadOptions(kind="deterministic", noise=value_at(options.noise.std, 1.0))
        super().__init__(options, setup, head)
        actor = self.model.actor
        self.exploration = ActionNoise(
            actor.head, setup.num_envs, setup.seeds, options.warmup_steps, options.noise
        )
        self.target = Target(actor, self.optimizer)
        self.schedules = Hyperparameters(setup.device, **options.rates(), noise=options.noise.std)
        self.constants = Hyperparameters(
            setup.device,
            tau=options.tau,
            target_noise=options.target_noise,
            target_noise_clip=options.target_noise_clip,
        )
        self.metrics = Averages(setup.device, ["actor_loss", "grad_norm"])
        self.state = self.state_with(target=self.target)
        self.smoothing = self.experience.draws.normal(options.batch_size, actor.head.size)

    def run_updates(self, numbers: Iterable[int], progress: float) -> None:
        self.constants.advance(progress)
        super().run_updates(numbers, progress)

    def learn_critics_only(self) -> None:
        self._learn_critics(self.experience.batch())
        if not self.options.delay_targets:
            self.move_critics_targets()

    def learn_both(self) -> None:
        """Update the critics, then the actor, from one batch. Runs compiled."""
        batch = self.experience.batch()
        self._learn_critics(batch)
        no_noise = torch.zeros_like(self.smoothing)
        action = self.model.actor.distribution(batch.obs).sample(no_noise)
        losses = self.actor_losses(batch, action)
        self.metrics.add(**self.step_actor(batch, losses, action, no_noise))
        self.move_critics_targets()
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
        self.fit_critics(batch, next_action)
