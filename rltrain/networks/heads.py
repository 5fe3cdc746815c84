"""From features to an action distribution, and from its samples to the env's actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.config.options import Options
from rltrain.maths.distributions import (
    Categorical,
    Deterministic,
    Distribution,
    Gaussian,
    Greedy,
    MultiCategorical,
    SideBySide,
    SquashedGaussian,
)
from rltrain.networks.critic_heads import CriticHead, ScalarHead
from rltrain.networks.layers import linear
from rltrain.networks.options import NetworkOptions
from rltrain.spaces.actions import (
    NO_BOUND,
    Actions,
    BoxActions,
    DiscreteActions,
    MultiDiscreteActions,
    NestedActions,
)
from rltrain.spaces.observations import Layout

Shape = Sequence[int]
OUTPUT_GAIN = 0.01  # so that the first policy is undecided
_FORBIDDEN = -1e30  # a logit. Unlike minus infinity, it leaves the entropy and its gradient finite


class Bounds(nn.Module):
    """Stretches [-1, 1] over each bounded range of a Box, and clips to the Box.

    Where a range has one bound, [-1, 1] is moved to lie just inside it. With a `scale`, it is
    stretched no further than that to either side of 0, in each range that comes that near.
    """

    table: Tensor

    def __init__(self, actions: BoxActions) -> None:
        super().__init__()
        low, high = np.array(actions.low), np.array(actions.high)
        scale = actions.scale or np.inf
        reach = np.where((low < scale) & (high > -scale), scale, np.inf)
        low, high = np.maximum(low, -reach), np.minimum(high, reach)
        has_low, has_high = np.abs(low) < NO_BOUND, np.abs(high) < NO_BOUND
        low = np.where(has_low, low, np.where(has_high, high - 2, -1))
        high = np.where(has_high, high, low + 2)
        floor, ceiling = _float32_above(actions.low), -_float32_above(np.negative(actions.high))
        table = np.array([(high + low) / 2, (high - low) / 2, floor, ceiling], np.float32)
        self.register_buffer("table", torch.tensor(table), persistent=False)
        self._whole = np.dtype(actions.dtype).kind != "f"

    def forward(self, unit: Tensor) -> Tensor:
        """From the policy's range to an action inside the Box."""
        middle, radius, floor, ceiling = self.table.unbind()
        action = middle + radius * unit
        return (action.round() if self._whole else action).clamp(floor, ceiling)

    def inverse(self, action: Tensor) -> Tensor:
        """From an env action to the policy's range."""
        middle, radius, _, _ = self.table.unbind()
        return torch.where(radius > 0, (action - middle) / radius, 0.0)


def is_bounded_box(actions: Actions) -> bool:
    """Whether the actions are continuous, with both bounds on every one."""
    return isinstance(actions, BoxActions) and max(map(abs, actions.low + actions.high)) < NO_BOUND


def _float32_above(bounds: Sequence[float] | np.ndarray) -> np.ndarray:
    """Plain rounding could put a float64 bound such as 0.1 outside its own space."""
    with np.errstate(over="ignore"):
        rounded = np.array(bounds, np.float32)
        return np.where(rounded < np.array(bounds), np.nextafter(rounded, np.inf), rounded)


class HeadOptions(Options):
    """Which distribution of actions a policy has."""

    kind: Literal["categorical", "greedy", "gaussian", "squashed_gaussian", "deterministic"]
    initial_log_std: float = 0.0
    log_std_range: list[float] | None = None  # with one, the deviation depends on the state
    clamps_log_std: bool = False  # to that range, instead of squashing it in with tanh
    sde: bool = False  # the variance is gSDE's: a weighted sum of the squared features
    clip_mean: float | None = None  # a bound on the Gaussian's mean, as SB3's SAC has under gSDE
    noise: float = 0.0  # a deterministic head's deviation, or a greedy one's epsilon, when sampled


class Head(nn.Module, ABC):
    """An actor's last layer. A sample is the policy's own draw, which `to_env` makes an action."""

    size: int  # of the noise that one sample takes
    layout: Layout  # of one sample, and of one flat env action
    samples_entropy = False  # its distribution needs noise to estimate its entropy

    @abstractmethod
    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        """The distribution of samples for `[B, inputs]` features. `mask` allows actions."""

    @abstractmethod
    def draw_noise(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        """Noise for the distribution's `sample`: float32, `[*shape, size]`."""

    @abstractmethod
    def draw_uniform(self, generator: np.random.Generator, count: int, mask: Any) -> np.ndarray:
        """`count` samples of uniformly random actions, for a warm-up."""

    @abstractmethod
    def to_env(self, sample: Tensor) -> Tensor:
        """The env's actions for a batch of samples."""


class DiscreteHead(Head):
    """One choice among several, from a logit for each."""

    scores_items = False

    def __init__(
        self,
        inputs: int,
        actions: DiscreteActions,
        network: NetworkOptions,
        options: HeadOptions,
        outputs_each: int = 1,
    ) -> None:
        super().__init__()
        self.size, self._actions, self._options = actions.choices, actions, options
        self.layout = [], torch.int64
        self._outputs_each = outputs_each
        self.logits: nn.Module = linear(inputs, self.size * outputs_each, OUTPUT_GAIN, network)

    def score_each_item(self, inputs: int, network: NetworkOptions) -> None:
        """From now on it takes features for each choice, `[B, choices, inputs]`."""
        layer = linear(inputs, self._outputs_each, OUTPUT_GAIN, network)
        self.logits, self.scores_items = nn.Sequential(layer, nn.Flatten()), True

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        logits = self.logits(features)
        logits = logits if mask is None else torch.where(mask, logits, _FORBIDDEN)
        return Categorical(logits.log_softmax(-1))

    def draw_noise(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        return generator.gumbel(size=(*shape, self.size)).astype(np.float32)

    def draw_uniform(self, generator: np.random.Generator, count: int, mask: Any) -> np.ndarray:
        return self._actions.random(generator, count, mask) - self._actions.start

    def to_env(self, sample: Tensor) -> Tensor:
        return sample + self._actions.start


class GreedyHead(DiscreteHead):
    """Values each action, and takes the best. `critic_head` says what its outputs mean."""

    def __init__(
        self,
        inputs: int,
        actions: DiscreteActions,
        network: NetworkOptions,
        options: HeadOptions,
        critic_head: CriticHead | None = None,
    ) -> None:
        critic_head = ScalarHead() if critic_head is None else critic_head
        super().__init__(inputs, actions, network, options, critic_head.size)
        self.critic_head = critic_head

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        outputs = self.logits(features).unflatten(-1, (-1, self.critic_head.size))
        return Greedy(self.critic_head.values(outputs), mask, outputs)

    def draw_noise(
        self, generator: np.random.Generator, shape: Shape, epsilon: float | None = None
    ) -> np.ndarray:
        """Noise that picks a random action with the chance `epsilon`, by default the final one."""
        explores = generator.random(shape) < (self._options.noise if epsilon is None else epsilon)
        return explores[..., None] * (1 + generator.random((*shape, self.size), np.float32))


class MultiDiscreteHead(Head):
    """A row of logits for each action, padded to the length of the longest."""

    start: Tensor
    exists: Tensor
    mask_entry: Tensor

    def __init__(self, inputs: int, actions: MultiDiscreteActions, network: NetworkOptions) -> None:
        super().__init__()
        choices = torch.tensor(actions.choices)[:, None]
        columns = torch.arange(max(actions.choices))
        exists = columns < choices
        self.size, self._actions = exists.numel(), actions
        self.layout = [len(choices)], torch.int64
        self.logits = linear(inputs, self.size, OUTPUT_GAIN, network)
        self.register_buffer("start", torch.tensor(actions.start), persistent=False)
        self.register_buffer("exists", exists, persistent=False)
        entries = (choices.cumsum(0) - choices + columns) * exists
        self.register_buffer("mask_entry", entries, persistent=False)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        allowed = self.exists if mask is None else self.exists & mask[:, self.mask_entry]
        logits = self.logits(features).unflatten(1, self.exists.shape)
        each = Categorical(torch.where(allowed, logits, _FORBIDDEN).log_softmax(-1))
        return MultiCategorical(each)

    def draw_noise(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        return generator.gumbel(size=(*shape, self.size)).astype(np.float32)

    def draw_uniform(self, generator: np.random.Generator, count: int, mask: Any) -> np.ndarray:
        return self._actions.random(generator, count, mask) - self._actions.start

    def to_env(self, sample: Tensor) -> Tensor:
        return sample + self.start


class BoxHead(Head):
    """Continuous actions: a Gaussian, a Gaussian squashed by tanh, or one deterministic action."""

    def __init__(
        self, inputs: int, actions: BoxActions, network: NetworkOptions, options: HeadOptions
    ) -> None:
        super().__init__()
        self.size, self._options = len(actions.low), options
        self.layout = [self.size], torch.float32
        self.samples_entropy = options.kind == "squashed_gaussian"
        self.mean = linear(inputs, self.size, OUTPUT_GAIN, network)
        self.bounds = Bounds(actions)
        if options.log_std_range or options.sde:
            self.spread = linear(inputs, self.size, OUTPUT_GAIN, network)
        elif options.kind != "deterministic":
            self.log_std = nn.Parameter(torch.full([self.size], options.initial_log_std))

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        kind, mean = self._options.kind, self.mean(features)
        if bound := self._options.clip_mean:
            mean = mean.clamp(-bound, bound)
        if kind == "deterministic":
            return Deterministic(mean.tanh())
        if self._options.sde:
            log_std = self.spread(features.square()).log() / 2
        elif self._options.log_std_range:
            low, high = self._options.log_std_range
            spread = self.spread(features)
            if self._options.clamps_log_std:
                log_std = spread.clamp(low, high)
            else:
                log_std = low + (high - low) / 2 * (spread.tanh() + 1)
        else:
            log_std = self.log_std
        gaussian = Gaussian(mean, log_std)
        return SquashedGaussian(gaussian) if kind == "squashed_gaussian" else gaussian

    def draw_noise(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        noise = generator.standard_normal((*shape, self.size), np.float32)
        return noise * self._options.noise if self._options.kind == "deterministic" else noise

    def draw_uniform(self, generator: np.random.Generator, count: int, mask: Any) -> np.ndarray:
        unit = generator.uniform(-1, 1, (count, self.size))
        squashed = self._options.kind == "squashed_gaussian"
        return (np.arctanh(unit * (1 - 1e-9)) if squashed else unit).astype(np.float32)

    def to_unit(self, sample: Tensor) -> Tensor:
        """The action in the policy's range [-1, 1], as critics read it."""
        return sample.tanh() if self._options.kind == "squashed_gaussian" else sample

    def to_env(self, sample: Tensor) -> Tensor:
        return self.bounds(self.to_unit(sample))


class NestedHead(Head):
    """A Dict or a Tuple with a discrete part: an independent head for each of its parts."""

    def __init__(
        self, inputs: int, actions: NestedActions, network: NetworkOptions, options: HeadOptions
    ) -> None:
        super().__init__()
        self._heads = [make_head(inputs, part, network, options) for part in actions.parts]
        self.parts = nn.ModuleList(self._heads)
        self._widths = [part.width for part in actions.parts]
        self._masked = list(zip(self._heads, actions.mask_entries(), strict=True))
        self.size = sum(head.size for head in self._heads)
        self.layout = [actions.width], torch.float32
        self.samples_entropy = any(head.samples_entropy for head in self._heads)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Distribution:
        parts = [head(features, _entries(mask, own)) for head, own in self._masked]
        return SideBySide(parts, self._widths, [head.size for head in self._heads])

    def draw_noise(self, generator: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.concatenate([head.draw_noise(generator, shape) for head in self._heads], -1)

    def draw_uniform(self, generator: np.random.Generator, count: int, mask: Any) -> np.ndarray:
        drawn = [h.draw_uniform(generator, count, _entries(mask, own)) for h, own in self._masked]
        return np.column_stack(drawn).astype(np.float32)

    def to_env(self, sample: Tensor) -> Tensor:
        own = zip(self._heads, sample.split(self._widths, 1), strict=True)
        return torch.cat([head.to_env(columns) for head, columns in own], 1)


def _entries(mask: Any, own: slice) -> Any:
    return None if mask is None else mask[:, own]


def make_head(inputs: int, actions: Actions, network: NetworkOptions, options: HeadOptions) -> Head:
    if isinstance(actions, DiscreteActions):
        kind = GreedyHead if options.kind == "greedy" else DiscreteHead
        return kind(inputs, actions, network, options)
    if isinstance(actions, NestedActions):
        return NestedHead(inputs, actions, network, options)
    if isinstance(actions, MultiDiscreteActions):
        return MultiDiscreteHead(inputs, actions, network)
    return BoxHead(inputs, actions, network, options)
