"""Twin Delayed DDPG (Fujimoto et al., 2018). DDPG and FastTD3 are configs of it."""

from typing import ClassVar

import torch

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.experience import Experience
from rltrain.algorithms.parts.exploration import ActionNoise, NoiseOptions
from rltrain.algorithms.parts.q_critics import ActorQOptions, QCritics, delayed_actor, make_actor_q
from rltrain.config.options import NonNegative
from rltrain.data.replay import Batch
from rltrain.data.rollout import Rollout
from rltrain.maths.schedules import value_at
from rltrain.networks.heads import HeadOptions
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.targets import Target
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.actions import Actions


class TD3Options(ActorQOptions):
    fixed_keys = (*ActorQOptions.fixed_keys, "target_actor")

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
    options_type: ClassVar[type[AlgorithmOptions]] = TD3Options

    def __init__(self, options: TD3Options, setup: Setup) -> None:
        self.options = options
        head = HeadOptions(kind="deterministic", noise=value_at(options.noise.std, 1.0))
        self.model = make_actor_q(options, setup, head)
        actor = self.model.actor
        self.exploration = ActionNoise(
            actor.head, setup.num_envs, setup.seeds, options.warmup_steps, options.noise
        )
        self.experience = Experience(options, setup, self.model)
        self.critics = QCritics(self.model, options, setup, self.experience.draws)
        self.optimizer = Adam(actor.parameters(), options.optimizer)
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
        )
        self.smoothing = self.experience.draws.normal(options.batch_size, actor.head.size)
        self._learn = delayed_actor(options, setup, self.learn_both, self.learn_critics_only)

    def update(self, rollout: Rollout, progress: float) -> None:
        self.schedules.advance(progress)
        for number in self.experience.add(rollout):
            self._learn(number)

    def learn_critics_only(self) -> None:
        """A compiled step."""
        self._learn_critics(self.experience.batch())
        if not self.options.delay_targets:
            self.critics.target.follow(self.constants["tau"])

    def learn_both(self) -> None:
        """A compiled step."""
        batch = self.experience.batch()
        self._learn_critics(batch)
        action = self.model.actor.distribution(batch.obs).sample(torch.zeros_like(self.smoothing))
        loss = -self.critics.score(batch.obs, action).mean()
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        self.metrics.add(actor_loss=loss, grad_norm=norm)
        self.critics.target.follow(self.constants["tau"])
        if self.options.target_actor:
            self.target.follow(self.constants["tau"])

    def _learn_critics(self, batch: Batch) -> None:
        actor = self.target.module if self.options.target_actor else self.model.actor
        clip = self.constants["target_noise_clip"]
        noise = (self.constants["target_noise"] * self.smoothing).clamp(-clip, clip)
        with torch.no_grad():
            next_action = actor.distribution(batch.next_obs).sample(noise)
        self.critics.learn(batch, next_action, 0.0, self.schedules["critic_lr"])

    def take_metrics(self) -> dict[str, float]:
        return self.critics.take_metrics() | self.metrics.take() | self.schedules.current
