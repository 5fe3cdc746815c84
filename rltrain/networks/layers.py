"""Linear layers and MLPs, alone or as an ensemble that runs in one batched product."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

from rltrain.networks.options import NetworkOptions

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


LayerT = TypeVar("LayerT", nn.Linear, nn.Conv2d)


def initialize(layer: LayerT, gain: float, options: NetworkOptions) -> LayerT:
    """Give the layer orthogonal weights of that gain and no bias, if the options ask for it."""
    if options.orthogonal:
        assert layer.bias is not None
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer


def linear(inputs: int, outputs: int, gain: float, options: NetworkOptions) -> nn.Linear:
    return initialize(nn.Linear(inputs, outputs), gain, options)


class Layers(nn.Sequential):
    """Layers in sequence, which can run in bfloat16."""

    bf16 = False  # multiply in bfloat16; weights and results stay float32

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.bf16:
            return super().forward(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False):
            return super().forward(inputs).float()


class EnsembleLinear(nn.Module):
    """From `[B, inputs]` or `[members, B, inputs]` to `[members, B, outputs]`."""

    def __init__(
        self, members: int, inputs: int, outputs: int, gain: float, options: NetworkOptions
    ) -> None:
        super().__init__()
        layers = [linear(inputs, outputs, gain, options) for _ in range(members)]
        self.weight = nn.Parameter(torch.stack([layer.weight.T for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias[None] for layer in layers]))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.shape[-1] == 1:  # BLAS is ten times as slow at a batch of single columns
            return (inputs * self.weight.mT).sum(-1, keepdim=True) + self.bias
        return torch.baddbmm(self.bias, inputs.expand(len(self.weight), -1, -1), self.weight)


class EnsembleLayerNorm(nn.Module):
    """LayerNorm with a scale and a bias for each member."""

    def __init__(self, members: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, 1, size))
        self.bias = nn.Parameter(torch.zeros(members, 1, size))

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.layer_norm(inputs, inputs.shape[-1:]) * self.weight + self.bias


class MLP(nn.Module):
    """Hidden layers: each is linear, then any LayerNorm, then the activation."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], options: NetworkOptions, members: int = 0
    ) -> None:
        """With `members`, it is that many independent MLPs."""
        super().__init__()
        sizes, gain = [inputs, *hidden], math.sqrt(2)
        self.size = sizes[-1]
        self.layers = Layers()
        for before, after in pairwise(sizes):
            if members:
                self.layers.append(EnsembleLinear(members, before, after, gain, options))
            else:
                self.layers.append(linear(before, after, gain, options))
            if options.layer_norm:
                norm = EnsembleLayerNorm(members, after) if members else nn.LayerNorm(after)
                self.layers.append(norm)
            self.layers.append(_ACTIVATIONS[options.activation]())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)


def use_bf16(module: nn.Module, enabled: bool) -> None:
    for layer in module.modules():
        if isinstance(layer, Layers):
            layer.bf16 = enabled
