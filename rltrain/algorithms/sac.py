"""Soft Actor-Critic (Haarnoja et al., 2018). FastSAC and TQC are configs of it."""

import math
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from rltrain.algorithms.actor_q import ActorQLearner, ActorQLearnerOptions
from rltrain.algorithms.interface import FOR_BOXES, AlgorithmOptions, Setup
from rltrain.config.options import Fraction, Needs, NonNegative, Unused
from rltrain.data.batch import Batch
from rltrain.errors import BadInput
from rltrain.maths.distributions import Categorical
from rltrain.maths.losses import soft_policy_loss
from rltrain.networks.heads import HeadOptions
from rltrain.runtime.optimizer import Adam
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.actions import Actions, DiscreteActions
from rltrain.spaces.observations import MASK


def _is_discrete(actions: Actions) -> bool:
    return isinstance(actions, DiscreteActions)


class SACOptions(ActorQLearnerOptions):
    fixed_keys = (*ActorQLearnerOptions.fixed_keys, "temperature", "min_log_std", "max_log_std")

    temperature: NonNegative
    learn_temperature: bool
    target_entropy: Annotated[
        float | None,
        Unused("discrete actions take algo.entropy_share instead", for_actions=_is_discrete),
        Needs("learn_temperature"),
    ]
    min_log_std: Annotated[float, FOR_BOXES]
    max_log_std: Annotated[float, FOR_BOXES]
    entropy_share: Annotated[
        Fraction,
        Unused(
            "continuous actions take algo.target_entropy instead",
            for_actions=lambda actions: not _is_discrete(actions),
        ),
        Needs("learn_temperature"),
    ]
    pink_noise: bool


class SAC(ActorQLearner):
    """Learns a stochastic actor that earns reward and entropy, and the weight of the entropy.

    With Discrete actions (Christodoulou, 2019), it takes exact means in place of samples.
    """

    options_type: ClassVar[type[AlgorithmOptions]] = SACOptions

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
        self._is_discrete = _is_discrete(setup.actions)
        head = HeadOptions(kind="categorical") if self._is_discrete else head
        super().__init__(options, setup, head)
        actor, size = self.model.actor, self.model.actor.head.size
        self.exploration = setup.sampling(actor.head, options.pink_noise, options.warmup_steps)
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
        self.state = self.state_with(
            temperature=self.temperature, temperature_optimizer=self.temperature_optimizer
        )
        self.noise, self.next_noise = self.experience.draws.normal(2, options.batch_size, size)

    def learn_critics_only(self) -> None:
        self._learn_critics(self.experience.batch())

    def learn_both(self) -> None:
        """Update the critics, then the actor, from one batch. Runs compiled."""
        batch = self.experience.batch()
        temperature = self._learn_critics(batch)
        action, log_prob = self._act(batch.obs, self.noise)
        losses = soft_policy_loss(log_prob, self.critics.score(batch.obs, action), temperature)
        stepped = self.step_actor(batch, losses, action, self.noise)
        entropy = -batch.mean(log_prob)
        if self._is_discrete:  # not at `next_obs`, whose mask means nothing after a termination
            self._learn_temperature(entropy.detach(), self._largest_entropy(batch))
        self.metrics.add(**stepped, entropy=entropy, temperature=temperature)

    def _learn_critics(self, batch: Batch) -> Tensor:
        """Update the critics and the temperature, and return the temperature as it was before."""
        with torch.no_grad():
            temperature = self.temperature["log"][0].exp()
            next_action, log_prob = self._act(batch.next_obs, self.next_noise)
        self.fit_critics(batch, next_action, -temperature * log_prob)
        self.move_critics_targets()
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
