"""Soft Actor-Critic (Haarnoja et al., 2018). FastSAC and TQC are configs of it."""

import math
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor, nn

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.anchor import AnchoredOptions, anchors
from rltrain.algorithms.parts.costs import cost_critics
from rltrain.algorithms.parts.experience import open_source
from rltrain.algorithms.parts.q_critics import delayed_actor, make_actor_q, make_critics
from rltrain.config.options import Fraction, NonNegative
from rltrain.data.batch import Batch
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.maths.distributions import Categorical
from rltrain.maths.losses import soft_policy_loss
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.heads import HeadOptions
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.actions import Actions, DiscreteActions
from rltrain.spaces.observations import MASK


class SACOptions(AnchoredOptions):
    """The `algo` section of SAC."""

    fixed_keys = (*AnchoredOptions.fixed_keys, "temperature", "min_log_std", "max_log_std")

    temperature: NonNegative
    learn_temperature: bool
    target_entropy: float | None
    min_log_std: float
    max_log_std: float
    entropy_share: Fraction
    pink_noise: bool

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        """Keys that have no effect in this run, each with the reason."""
        unused = super().unused_keys(actions)
        if isinstance(actions, DiscreteActions):
            unused["min_log_std"] = unused["max_log_std"] = "the actions are discrete"
            unused["target_entropy"] = "discrete actions take algo.entropy_share instead"
        else:
            unused["entropy_share"] = "continuous actions take algo.target_entropy instead"
        if not self.learn_temperature:
            unused["target_entropy"] = unused["entropy_share"] = "algo.learn_temperature is false"
        return unused


class SAC:
    """Learns a stochastic actor that earns reward and entropy, and the weight of the entropy.

    With Discrete actions (Christodoulou, 2019), it takes exact means in place of samples.
    """

    options_type: ClassVar[type[AlgorithmOptions]] = SACOptions
    model_type: ClassVar[type[ActorQ]] = ActorQ

    def __init__(self, options: SACOptions, setup: Setup) -> None:
        if options.learn_temperature and not options.temperature:
            raise BadInput(
                "A temperature of 0 cannot be learned. Add algo.learn_temperature=false."
            )
        if options.min_log_std > options.max_log_std:
            raise BadInput("algo.min_log_std should be at most algo.max_log_std.")
        self.options = options
        spread = [options.min_log_std, options.max_log_std]
        head = HeadOptions(kind="squashed_gaussian", log_std_range=spread)
        self._is_discrete = isinstance(setup.actions, DiscreteActions)
        head = HeadOptions(kind="categorical") if self._is_discrete else head
        self.model = make_actor_q(options, setup, head, self.model_type)
        actor, size = self.model.actor, self.model.actor.head.size
        self.exploration = setup.sampling(actor.head, options.pink_noise, options.warmup_steps)
        self.experience = open_source(options, setup, self.model)
        self.critics = make_critics(self.model, options, setup, self.experience.draws)
        self.limits = cost_critics(self.model, options, setup, self.experience.draws)
        self.optimizer = Adam(actor.parameters(), options.optimizer)
        self.anchors = anchors(actor, self.optimizer, options, setup)
        log_temperature = torch.tensor([options.temperature]).log()
        self.temperature = setup.place(nn.ParameterDict({"log": log_temperature}))
        self.temperature_optimizer = Adam(
            self.temperature.parameters(),
            options.optimizer.model_copy(update={"weight_decay": 0.0, "max_grad_norm": None}),
        )
        self.schedules = Hyperparameters(setup.device, **options.rates())
        target_entropy = -size if options.target_entropy is None else options.target_entropy
        target_entropy = options.entropy_share if self._is_discrete else target_entropy
        self.constants = Hyperparameters(setup.device, tau=options.tau, entropy=target_entropy)
        self.metrics = Averages(setup.device, ["actor_loss", "grad_norm", "entropy", "temperature"])
        self.state = StateGroup(
            model=self.model,
            experience=self.experience,
            critics=self.critics,
            optimizer=self.optimizer,
            temperature=self.temperature,
            temperature_optimizer=self.temperature_optimizer,
            metrics=self.metrics,
            **self.limits,
            **self.anchors,
        )
        self.noise, self.next_noise = self.experience.draws.normal(2, options.batch_size, size)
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

    def learn_both(self) -> None:
        """Update the critics, then the actor, from one batch. Runs compiled."""
        batch = self.experience.batch()
        temperature = self._learn_critics(batch)
        action, log_prob = self._act(batch.obs, self.noise)
        losses = soft_policy_loss(log_prob, self.critics.score(batch.obs, action), temperature)
        for costs in self.limits.values():
            losses = costs.penalize(losses, batch.obs, action)
        for anchor in self.anchors.values():
            losses = losses + anchor.pull(batch, losses, action, self.noise)
        loss = batch.mean(losses)
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        entropy = -batch.mean(log_prob)
        if self._is_discrete:  # not at `next_obs`, whose mask means nothing after a termination
            self._learn_temperature(entropy.detach(), self._largest_entropy(batch))
        self.metrics.add(actor_loss=loss, grad_norm=norm, entropy=entropy, temperature=temperature)

    def _learn_critics(self, batch: Batch) -> Tensor:
        """Update the critics and the temperature, and return the temperature as it was before."""
        with torch.no_grad():
            temperature = self.temperature["log"][0].exp()
            next_action, log_prob = self._act(batch.next_obs, self.next_noise)
        target = self.critics.targets(batch, next_action, -temperature * log_prob)
        self.experience.report(batch, self.critics.fit(batch, target, self.schedules["critic_lr"]))
        self.critics.target.follow(self.constants["tau"])
        for costs in self.limits.values():
            costs.learn(batch, next_action, self.schedules["critic_lr"])
            costs.target.follow(self.constants["tau"])
        if not self._is_discrete:
            self._learn_temperature(-batch.mean(log_prob))
        return temperature

    def _learn_temperature(self, entropy: Tensor, unit: Tensor | float = 1.0) -> None:
        if self.options.learn_temperature:
            # The gradient of log(temperature) * (entropy - its target).
            surplus = entropy - self.constants["entropy"] * unit
            self.temperature_optimizer.step(surplus[None], self.schedules["lr"])

    def _largest_entropy(self, batch: Batch) -> Tensor | float:
        """That of a uniform choice among the allowed actions."""
        if MASK not in batch.obs:
            return math.log(self.model.actor.head.size)
        return batch.mean(batch.obs[MASK].float().sum(-1).clamp(min=1).log())

    def _act(self, obs: dict[str, Tensor], noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action as the critics take it, and its log-probability or the mean of that."""
        distribution = self.model.actor.distribution(obs)
        if isinstance(distribution, Categorical):
            return distribution.log_probs.exp(), -distribution.entropy(noise)
        sample = distribution.sample(noise)
        return sample.tanh(), distribution.log_prob(sample)

    def take_metrics(self) -> dict[str, float]:
        """The metrics since the last call, and the scheduled values."""
        metrics = self.critics.take_metrics() | self.metrics.take() | self.schedules.current
        for part in (self.limits | self.anchors).values():
            metrics |= part.take_metrics()
        return metrics
