"""Linear layers and MLPs, alone or as an ensemble that runs in one batched product."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from rltrain.options import Count, Options, described

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


class NetworkOptions(Options):
    encoder: Literal["auto", "mlp"]
    hidden: list[Count]
    critic_hidden: list[Count] | None
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"]
    layer_norm: Annotated[bool | Literal["critic"], described("true, false or critic")]
    shared: bool
    orthogonal: bool
    critic_reads: Literal["all", "privileged"]
    task_embedding: Count

    def for_actor(self) -> "NetworkOptions":
        return self.model_copy(update={"layer_norm": self.layer_norm is True})

    def critic_layers(self) -> list[int]:
        if self.critic_hidden is not None:
            return self.critic_hidden
        return [] if self.shared else self.hidden


def linear(inputs: int, outputs: int, gain: float, options: NetworkOptions) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if options.orthogonal:
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer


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
    def __init__(self, members: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, 1, size))
        self.bias = nn.Parameter(torch.zeros(members, 1, size))

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.layer_norm(inputs, inputs.shape[-1:]) * self.weight + self.bias


class MLP(nn.Module):
    def __init__(
        self, inputs: int, hidden: Sequence[int], options: NetworkOptions, members: int = 0
    ) -> None:
        """With `members`, it is that many independent MLPs."""
        super().__init__()
        sizes, gain = [inputs, *hidden], math.sqrt(2)
        self.size = sizes[-1]
        self.bf16 = False  # multiply in bfloat16; weights and results stay float32
        self.layers = nn.Sequential()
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
        if not self.bf16:
            return self.layers(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False):
            return self.layers(inputs).float()


def use_bf16(module: nn.Module, enabled: bool) -> None:
    for layer in module.modules():
        if isinstance(layer, MLP):
            layer.bf16 = enabled
