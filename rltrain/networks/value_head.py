"""DQN's last layer, when it is distributional, duelling or noisy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rltrain.config.options import Count, Needs, NonNegative, Options, Positive
from rltrain.errors import BadInput
from rltrain.maths.distributions import Distribution, Greedy
from rltrain.networks.critic_heads import make_critic_head
from rltrain.networks.heads import OUTPUT_GAIN, GreedyHead, HeadOptions, Shape
from rltrain.networks.layers import linear
from rltrain.networks.options import NetworkOptions
from rltrain.spaces.actions import DiscreteActions


class ValueHeadOptions(Options):
    """The `algo.head` section of DQN."""

    atoms: Annotated[Count, Field(ge=2)] | None
    support: Annotated[Positive, Needs("atoms")]
    quantiles: Count | None
    duelling: bool
    noise: NonNegative

    def is_plain(self) -> bool:
        """Whether one linear output for each action is all that it asks for."""
        return not (self.atoms or self.quantiles or self.duelling or self.noise)


@dataclass(frozen=True)
class NoisyGreedy(Greedy):
    """The values under the mean weights. `perturbed(noise)` gives those under noisy ones."""

    perturbed: Callable[[Tensor], Greedy] = field(kw_only=True)

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is that of `Greedy`, followed by that of the weights."""
        choices = self.values.shape[-1]
        return self.perturbed(noise[:, choices:]).sample(noise[:, :choices])


class ValueHead(GreedyHead):
    """A `GreedyHead` that may be duelling (Wang et al., 2016) and noisy (Fortunato et al., 2018).

    Its noise is factorised: one number for each input of its layer, and one for each output.
    """

    def __init__(
        self,
        inputs: int,
        actions: DiscreteActions,
        network: NetworkOptions,
        options: HeadOptions,
        values: ValueHeadOptions,
    ) -> None:
        critic_head = make_critic_head(values.atoms, values.support, values.quantiles)
        super().__init__(inputs, actions, network, options, critic_head)
        self._duelling = values.duelling
        outputs = (actions.choices + values.duelling) * critic_head.size  # the state's come last
        self.logits = linear(inputs, outputs, OUTPUT_GAIN, network)
        self.weight_noise_size = inputs + outputs if values.noise else 0
        self.size += self.weight_noise_size
        if values.noise:
            self.spread = nn.Linear(inputs, outputs)
            for weights in self.spread.parameters():
                nn.init.constant_(weights, values.noise / math.sqrt(inputs))

    def score_each_item(self, inputs: int, network: NetworkOptions) -> None:
        if self._duelling or self.weight_noise_size:
            raise BadInput(
                "A duelling or noisy head has weights for each action, but under env.action_of all "
                "items share theirs. Add algo.head.duelling=false algo.head.noise=0 and an "
                "algo.epsilon, or use algo=dqn."
            )
        super().score_each_item(inputs, network)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        outputs = self.logits(features)
        mean = self._greedy(outputs, mask)
        if not self.weight_noise_size:
            return mean

        def perturbed(noise: Tensor) -> Greedy:
            factors, inputs = noise.sign() * noise.abs().sqrt(), features.shape[-1]
            shift = self.spread(features * factors[:, :inputs]) * factors[:, inputs:]
            return self._greedy(outputs + shift, mask)

        return NoisyGreedy(mean.values, mask, mean.outputs, perturbed=perturbed)

    def draw_noise(
        self, generator: np.random.Generator, shape: Shape, epsilon: float | None = None
    ) -> np.ndarray:
        """That of `GreedyHead`, followed by standard normal noise for the weights."""
        noise = super().draw_noise(generator, shape, epsilon)
        for_weights = generator.standard_normal((*shape, self.weight_noise_size), np.float32)
        return np.concatenate([noise[..., : self.size - self.weight_noise_size], for_weights], -1)

    def _greedy(self, outputs: Tensor, mask: Tensor | None) -> Greedy:
        outputs = outputs.unflatten(-1, (-1, self.critic_head.size))
        if self._duelling:
            advantages, state = outputs[:, :-1], outputs[:, -1:]
            outputs = state + advantages - torch.mean(advantages, 1, keepdim=True)
        return Greedy(self.critic_head.values(outputs), mask, outputs)
