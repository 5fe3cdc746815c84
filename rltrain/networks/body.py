"""From a normalised observation to features: an encoder per key, then an MLP."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from rltrain.envs.spaces import Observations, Part
from rltrain.options import Count, Options

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


class NetworkOptions(Options):
    encoder: Literal["auto", "mlp"]
    hidden: list[Count]
    critic_hidden: list[Count] | None
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"]
    shared: bool
    orthogonal: bool


class Flatten(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self.size = math.prod(part.shape)

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.size)


class OneHot(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self.size, self._start = part.choices, part.start

    def forward(self, values: Tensor) -> Tensor:
        choices = torch.arange(self._start, self._start + self.size, device=values.device)
        return (values.unsqueeze(-1) == choices).float()


_ENCODERS: dict[str, type[Flatten | OneHot]] = {"box": Flatten, "discrete": OneHot}


class MLP(nn.Module):
    def __init__(self, inputs: int, hidden: Sequence[int], options: NetworkOptions) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.size = sizes[-1]
        self.bf16 = False  # multiply in bfloat16; weights and results stay float32
        self.layers = nn.Sequential()
        for before, after in pairwise(sizes):
            self.layers.append(linear(before, after, math.sqrt(2), options))
            self.layers.append(_ACTIVATIONS[options.activation]())

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.bf16:
            return self.layers(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False):
            return self.layers(inputs).float()


class Body(nn.Module):
    def __init__(
        self, observations: Observations, hidden: Sequence[int], options: NetworkOptions
    ) -> None:
        super().__init__()
        self._keys = list(observations.parts)
        encoders = [_ENCODERS[part.kind](part) for part in observations.parts.values()]
        self.encoders = nn.ModuleList(encoders)
        self.mlp = MLP(sum(encoder.size for encoder in encoders), hidden, options)
        self.size = self.mlp.size

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        codes = [encode(obs[key]) for key, encode in zip(self._keys, self.encoders, strict=True)]
        return self.mlp(codes[0] if len(codes) == 1 else torch.cat(codes, -1))


def linear(inputs: int, outputs: int, gain: float, options: NetworkOptions) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if options.orthogonal:
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer
