"""A small transformer. It is plain products and softmax, so it becomes native code."""

import math

import torch
from torch import Tensor, nn

from rltrain.networks.layers import linear
from rltrain.networks.options import NetworkOptions

_HEADS, _WIDENING = 4, 2
_UNSEEN = -1e30  # a score. Unlike minus infinity, it leaves an empty set's weights finite


class Transformer(nn.Module):
    """Blocks of self-attention and an MLP, each behind a LayerNorm. Tokens have no order."""

    def __init__(self, width: int, layers: int, options: NetworkOptions) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(width, options) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, held: Tensor | None = None) -> Tensor:
        """`tokens` are `[B, N, width]`. None attends to one that is not `held`, `[B, N]`."""
        for block in self.blocks:
            tokens = block(tokens, held)
        return self.norm(tokens)


class _Block(nn.Module):
    def __init__(self, width: int, options: NetworkOptions) -> None:
        super().__init__()
        self._heads = math.gcd(_HEADS, width)
        self.inward = nn.Sequential(nn.LayerNorm(width), linear(width, 3 * width, 1.0, options))
        self.outward = linear(width, width, 1.0, options)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            linear(width, _WIDENING * width, math.sqrt(2), options),
            nn.ReLU(),
            linear(_WIDENING * width, width, 1.0, options),
        )

    def forward(self, tokens: Tensor, held: Tensor | None) -> Tensor:
        split = self.inward(tokens).unflatten(-1, (3, self._heads, -1))
        queries, keys, values = split.permute(2, 0, 3, 1, 4).unbind()  # `[B, heads, N, size]`
        scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
        if held is not None:
            scores = torch.where(held[:, None, None], scores, _UNSEEN)
        tokens = tokens + self.outward((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)
