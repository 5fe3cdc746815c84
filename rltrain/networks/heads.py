"""From features to an action distribution, and from its samples to the env's actions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.data.rollout import Layout
from rltrain.envs.spaces import Actions, BoxActions, DiscreteActions
from rltrain.maths.distributions import (
    Categorical,
    Deterministic,
    Distribution,
    Gaussian,
    Greedy,
    SquashedGaussian,
)
from rltrain.networks.bounds import Bounds
from rltrain.networks.layers import NetworkOptions, linear
from rltrain.options import Options

Shape = Sequence[int]


class HeadOptions(Options):
    kind: Literal["categorical", "greedy", "gaussian", "squashed_gaussian", "deterministic"]
    initial_log_std: float = 0.0
    log_std_range: list[float] | None = None  # with one, the deviation depends on the state
    noise: float = 0.0  # a deterministic head's deviation, or a greedy one's epsilon, when sampled


class DiscreteHead(nn.Module):
    """Gives logits, or for a greedy head the values of the actions."""

    def __init__(
        self, inputs: int, actions: DiscreteActions, network: NetworkOptions, options: HeadOptions
    ) -> None:
        super().__init__()
        self.size, self._start, self._options = actions.choices, actions.start, options
        self.layout: Layout = [], torch.int64
        self.logits = _output_layer(inputs, self.size, network)

    def forward(self, features: Tensor) -> Distribution:
        logits = self.logits(features)
        greedy = self._options.kind == "greedy"
        return Greedy(logits) if greedy else Categorical(logits.log_softmax(-1))

    def draw_noise(
        self, generator: np.random.Generator, shape: Shape, epsilon: float | None = None
    ) -> np.ndarray:
        if self._options.kind == "categorical":
            return generator.gumbel(size=(*shape, self.size)).astype(np.float32)
        explores = generator.random(shape) < (self._options.noise if epsilon is None else epsilon)
        forced = np.where(explores, self.draw_uniform(generator, shape), -1)
        return (forced[..., None] == np.arange(self.size)).astype(np.float32)

    def draw_uniform(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        return generator.integers(self.size, size=shape)

    def to_env(self, sample: Tensor) -> Tensor:
        return sample + self._start


class BoxHead(nn.Module):
    def __init__(
        self, inputs: int, actions: BoxActions, network: NetworkOptions, options: HeadOptions
    ) -> None:
        super().__init__()
        self.size, self._options = len(actions.low), options
        self.layout: Layout = [self.size], torch.float32
        self.mean = _output_layer(inputs, self.size, network)
        self.bounds = Bounds(actions)
        if options.log_std_range:
            self.spread = _output_layer(inputs, self.size, network)
        elif options.kind != "deterministic":
            self.log_std = nn.Parameter(torch.full([self.size], options.initial_log_std))

    def forward(self, features: Tensor) -> Distribution:
        kind, mean = self._options.kind, self.mean(features)
        if kind == "deterministic":
            return Deterministic(mean.tanh())
        if self._options.log_std_range:
            low, high = self._options.log_std_range
            gaussian = Gaussian(mean, low + (high - low) / 2 * (self.spread(features).tanh() + 1))
        else:
            gaussian = Gaussian(mean, self.log_std)
        return SquashedGaussian(gaussian) if kind == "squashed_gaussian" else gaussian

    def draw_noise(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        noise = generator.standard_normal((*shape, self.size), np.float32)
        return noise * self._options.noise if self._options.kind == "deterministic" else noise

    def draw_uniform(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        """Samples whose actions are uniform over the Box."""
        unit = generator.uniform(-1, 1, (*shape, self.size))
        squashed = self._options.kind == "squashed_gaussian"
        return (np.arctanh(unit * (1 - 1e-9)) if squashed else unit).astype(np.float32)

    def to_unit(self, sample: Tensor) -> Tensor:
        return sample.tanh() if self._options.kind == "squashed_gaussian" else sample

    def to_env(self, sample: Tensor) -> Tensor:
        return self.bounds(self.to_unit(sample))


Head = DiscreteHead | BoxHead


def make_head(inputs: int, actions: Actions, network: NetworkOptions, options: HeadOptions) -> Head:
    if isinstance(actions, DiscreteActions):
        return DiscreteHead(inputs, actions, network, options)
    return BoxHead(inputs, actions, network, options)


def _output_layer(inputs: int, outputs: int, network: NetworkOptions) -> nn.Linear:
    return linear(inputs, outputs, 0.01, network)  # so that the first policy is undecided
