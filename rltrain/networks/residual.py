"""FlashSAC's networks: residual blocks with batch normalisation, and weights of a fixed length."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from rltrain.networks.actor import Architecture
from rltrain.networks.actor_critic import ActorQ
from rltrain.networks.encoders import Encoder
from rltrain.networks.layers import EnsembleLinear, Layers

_MOMENTUM, _BATCH_EPSILON, _RMS_EPSILON = 0.01, 1e-5, 1e-6
_WIDENING = 4  # inside a block

Members = tuple[int, ...]  # the leading axis of an ensemble, or none for one network


class BatchNorm(nn.Module):
    """torch's BatchNorm1d, for each member. Outside `batch_statistics` it uses running ones."""

    mean: Tensor
    variance: Tensor
    momentum: Tensor | float | None = None  # set inside `batch_statistics`

    def __init__(self, members: Members, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(*members, 1, size))
        self.bias = nn.Parameter(torch.zeros(*members, 1, size))
        self.register_buffer("mean", torch.zeros(*members, 1, size))
        self.register_buffer("variance", torch.ones(*members, 1, size))

    def forward(self, inputs: Tensor) -> Tensor:
        """Normalise `[B, size]` or `[members, B, size]` over its rows."""
        inputs, mean, variance = inputs.float(), self.mean, self.variance
        if self.momentum is not None:
            rows, mean = inputs.shape[-2], inputs.mean(-2, keepdim=True)
            variance = (inputs - mean).square().mean(-2, keepdim=True)
            self.mean.lerp_(mean.detach(), self.momentum)
            self.variance.lerp_(variance.detach() * (rows / (rows - 1)), self.momentum)
        return (inputs - mean) * (self.weight * (variance + _BATCH_EPSILON).rsqrt()) + self.bias


class _RMSNorm(nn.Module):
    def __init__(self, members: Members, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(*members, 1, size))

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.float()
        mean_square = inputs.square().mean(-1, keepdim=True)
        return inputs * (mean_square + _RMS_EPSILON).rsqrt() * self.weight


class _Linear(nn.Module):
    """Without a bias, and orthogonal at first."""

    def __init__(self, members: Members, inputs: int, outputs: int) -> None:
        super().__init__()
        weight = torch.empty(*members, inputs, outputs)
        for own in weight.view(-1, inputs, outputs):
            nn.init.orthogonal_(own)
        self.weight = nn.Parameter(weight)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight


class _Block(nn.Sequential):
    def __init__(self, members: Members, width: int) -> None:
        wide = _WIDENING * width
        super().__init__(
            *(_Linear(members, width, wide), BatchNorm(members, wide), nn.ReLU()),
            *(_Linear(members, wide, width), BatchNorm(members, width), nn.ReLU()),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + super().forward(inputs)


class ResidualTrunk(nn.Module):
    """BatchNorm and a linear layer, then a residual block for each of `widths`, then RMSNorm."""

    def __init__(self, inputs: int, widths: Sequence[int], members: Members = ()) -> None:
        super().__init__()
        self.size = widths[0]
        self.layers = Layers(
            BatchNorm(members, inputs),
            _Linear(members, inputs, self.size),
            *(_Block(members, width) for width in widths),
            _RMSNorm(members, self.size),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """The features, `[B, size]`, or for an ensemble `[members, B, size]`."""
        return self.layers(inputs)


class ResidualActorQ(ActorQ):
    """An `ActorQ` whose actor and critics have a `ResidualTrunk` in place of their MLPs."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        assert architecture.ensemble
        body, critic, network = self.actor.body, self.critic, architecture.network
        inputs = sum(cast(Encoder, encoder).size for encoder in body.encoders)
        members = (architecture.ensemble.count,)
        body.add_module("mlp", ResidualTrunk(inputs, network.hidden))
        critic.add_module(
            "members", ResidualTrunk(critic.body.size, network.critic_layers(), members)
        )
        self.rescale_actor()
        self.rescale_critics()

    def rescale_actor(self) -> None:
        _rescale(self.actor.body.mlp, self.actor.head)

    def rescale_critics(self) -> None:
        _rescale(self.critic.members, self.critic.head)


@contextmanager
def batch_statistics(network: nn.Module, learns: Tensor | bool = True) -> Iterator[None]:
    """Make its `BatchNorm`s use each batch's statistics, and if it `learns`, move running ones."""
    norms = [module for module in network.modules() if isinstance(module, BatchNorm)]
    for norm in norms:
        norm.momentum = _MOMENTUM * learns
    try:
        yield
    finally:
        for norm in norms:
            norm.momentum = None


@torch.no_grad()
def _rescale(*networks: nn.Module) -> None:
    """Each output's weights get the length 1, and a norm's together the root of its size."""
    weights: list[Tensor]
    for layer in (layer for network in networks for layer in network.modules()):
        if isinstance(layer, BatchNorm | _RMSNorm):
            weights, axis, length = list(layer.parameters()), -1, math.sqrt(layer.weight.shape[-1])
        elif isinstance(layer, _Linear | EnsembleLinear | nn.Linear):
            weights, axis, length = [layer.weight], -1 if isinstance(layer, nn.Linear) else -2, 1.0
        else:
            continue
        squares = torch.stack([own.square().sum(axis, keepdim=True) for own in weights]).sum(0)
        factor = length * squares.clamp(min=1e-16).rsqrt()
        for own in weights:
            own.mul_(factor)
