"""From a normalised observation to features: an encoder per key, then an MLP."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rltrain.envs.spaces import Part
from rltrain.networks.layers import MLP, NetworkOptions


class Flatten(nn.Module):
    def __init__(self, part: Part, options: NetworkOptions) -> None:
        super().__init__()
        self.size = math.prod(part.shape)

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.size)


class OneHot(nn.Module):
    def __init__(self, part: Part, options: NetworkOptions) -> None:
        super().__init__()
        self.size, self._start = part.choices, part.start

    def forward(self, values: Tensor) -> Tensor:
        choices = torch.arange(self._start, self._start + self.size, device=values.device)
        return (values.unsqueeze(-1) == choices).float()


class TaskEmbedding(nn.Module):
    """A learned vector for each task, of length 1 at most."""

    def __init__(self, part: Part, options: NetworkOptions) -> None:
        super().__init__()
        self.size = options.task_embedding
        self.one_hot = OneHot(part, options)  # a lookup's gradient would not repeat on a GPU
        self.vectors = nn.Parameter(torch.randn(part.choices, self.size) / math.sqrt(self.size))

    def forward(self, tasks: Tensor) -> Tensor:
        lengths = self.vectors.square().sum(-1, keepdim=True).clamp(min=1).sqrt()
        return self.one_hot(tasks) @ (self.vectors / lengths)


Encoder = Flatten | OneHot | TaskEmbedding
_ENCODERS: dict[str, type[Encoder]] = {"box": Flatten, "discrete": OneHot, "task": TaskEmbedding}


class Body(nn.Module):
    def __init__(
        self,
        parts: Mapping[str, Part],
        hidden: Sequence[int],
        options: NetworkOptions,
        extra_size: int = 0,
    ) -> None:
        """`extra_size` is of an input beside the observation: an action, or shared features."""
        super().__init__()
        self._keys = list(parts)
        encoders = [_ENCODERS[part.kind](part, options) for part in parts.values()]
        self.encoders = nn.ModuleList(encoders)
        self.mlp = MLP(sum(encoder.size for encoder in encoders) + extra_size, hidden, options)
        self.size = self.mlp.size

    def forward(self, obs: Mapping[str, Tensor], *extra: Tensor) -> Tensor:
        codes = [encode(obs[key]) for key, encode in zip(self._keys, self.encoders, strict=True)]
        codes += extra
        return self.mlp(codes[0] if len(codes) == 1 else torch.cat(codes, -1))
