"""From features to an action distribution, and from its samples to the env's actions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.data.rollout import Layout
from rltrain.envs.spaces import Actions, BoxActions, DiscreteActions
from rltrain.maths.distributions import Categorical, Distribution, Gaussian, SquashedGaussian
from rltrain.networks.body import NetworkOptions, linear
from rltrain.options import Options

_SMALL_GAIN = 0.01  # so that the first policy hardly depends on the observation
_NO_BOUND = 1e30  # envs write float32's largest number to mean infinity


class HeadOptions(Options):
    kind: Literal["categorical", "gaussian", "squashed_gaussian"]
    initial_log_std: float = 0.0


class CategoricalHead(nn.Module):
    def __init__(self, inputs: int, actions: DiscreteActions, network: NetworkOptions) -> None:
        super().__init__()
        self.size = actions.choices
        self.layout: Layout = [], torch.int64
        self.logits = linear(inputs, self.size, _SMALL_GAIN, network)
        self._start = actions.start

    def forward(self, features: Tensor) -> Distribution:
        return Categorical(self.logits(features).log_softmax(-1))

    def draw_noise(self, generator: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
        return generator.gumbel(size=(*shape, self.size)).astype(np.float32)

    def to_env(self, sample: Tensor) -> Tensor:
        return sample + self._start


class GaussianHead(nn.Module):
    def __init__(
        self, inputs: int, actions: BoxActions, network: NetworkOptions, options: HeadOptions
    ) -> None:
        super().__init__()
        self.size = len(actions.low)
        self.layout: Layout = [self.size], torch.float32
        self.mean = linear(inputs, self.size, _SMALL_GAIN, network)
        self.log_std = nn.Parameter(torch.full([self.size], options.initial_log_std))
        self.bounds = Bounds(actions)
        self._squash = options.kind == "squashed_gaussian"

    def forward(self, features: Tensor) -> Distribution:
        gaussian = Gaussian(self.mean(features), self.log_std)
        return SquashedGaussian(gaussian) if self._squash else gaussian

    def draw_noise(self, generator: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
        return generator.standard_normal((*shape, self.size), np.float32)

    def to_env(self, sample: Tensor) -> Tensor:
        return self.bounds(sample.tanh() if self._squash else sample)


class Bounds(nn.Module):
    """Stretches [-1, 1] over each bounded range of a Box, and clips to the Box."""

    table: Tensor

    def __init__(self, actions: BoxActions) -> None:
        super().__init__()
        bounded = bounded_ranges(actions)
        low, high = np.where(bounded, actions.low, -1.0), np.where(bounded, actions.high, 1.0)
        floor, ceiling = _float32_above(actions.low), -_float32_above(np.negative(actions.high))
        table = np.array([(high + low) / 2, (high - low) / 2, floor, ceiling], np.float32)
        self.register_buffer("table", torch.tensor(table), persistent=False)
        self._whole = np.dtype(actions.dtype).kind != "f"

    def forward(self, unit: Tensor) -> Tensor:
        middle, radius, floor, ceiling = self.table.unbind()
        action = middle + radius * unit
        return (action.round() if self._whole else action).clamp(floor, ceiling)


Head = CategoricalHead | GaussianHead


def make_head(inputs: int, actions: Actions, network: NetworkOptions, options: HeadOptions) -> Head:
    if isinstance(actions, DiscreteActions):
        return CategoricalHead(inputs, actions, network)
    return GaussianHead(inputs, actions, network, options)


def bounded_ranges(actions: BoxActions) -> np.ndarray:
    return (np.abs(actions.low) < _NO_BOUND) & (np.abs(actions.high) < _NO_BOUND)


def _float32_above(bounds: Sequence[float] | np.ndarray) -> np.ndarray:
    """Plain rounding could put a float64 bound such as 0.1 outside its own space."""
    with np.errstate(over="ignore"):
        rounded = np.array(bounds, np.float32)
        return np.where(rounded < np.array(bounds), np.nextafter(rounded, np.inf), rounded)
