"""Encoders that read several parts together: those of a set, of a graph, or of stacked frames.

Neither the order of a set's items nor the amount of its padding changes a code, and no weight
depends on the number of rows.
"""

import math
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from rltrain.networks.attention import Transformer
from rltrain.networks.encoders import Encoder, default_encoder
from rltrain.networks.layers import EnsembleLinear, linear
from rltrain.networks.options import NetworkOptions
from rltrain.spaces.observations import Part, sets_in

Obs = Mapping[str, Tensor]
_LAYERS, _ROUNDS = 2, 3
_GAIN = math.sqrt(2)  # before a ReLU


class GroupEncoder(Encoder):
    """Gets the whole observation, and reads its `parts` of it."""

    parts: Mapping[str, Part]


class _Fields(nn.Module):
    """All that is known of each item, side by side: `[B, N, size]`."""

    def __init__(self, parts: Mapping[str, Part], options: NetworkOptions) -> None:
        super().__init__()
        self._keys = [k for k, x in parts.items() if x.items and k != x.items.mask]
        encoders = [default_encoder(parts[key].item(), options) for key in self._keys]
        self.encoders, self.size = nn.ModuleList(encoders), sum(each.size for each in encoders)

    def forward(self, obs: Obs) -> list[Tensor]:
        own = zip(self.encoders, (obs[key] for key in self._keys), strict=True)
        return [encode(x).unflatten(0, x.shape[:2]) for encode, x in own]


class _Messages(nn.Module):
    """One round: each edge sends a message to either end, and each node sums what it gets."""

    def __init__(self, width: int, edge_size: int, options: NetworkOptions) -> None:
        super().__init__()
        self.send = linear(2 * width + edge_size, 2 * width, _GAIN, options)
        self.take = nn.Sequential(linear(2 * width, width, _GAIN, options), nn.ReLU())
        self.norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, sources: Tensor, targets: Tensor, *edges: Tensor) -> Tensor:
        """`sources` and `targets` are `[B, edges, nodes]`: 1 at each edge's end, 0 for padding."""
        messages = self.send(torch.cat([sources @ nodes, targets @ nodes, *edges], -1)).relu()
        onward, back = messages.chunk(2, -1)
        heard = targets.mT @ onward + sources.mT @ back
        return self.norm(nodes + self.take(torch.cat([nodes, heard], -1)))


class ItemEncoder(nn.Module):
    """A code for each item of one frame of a set, `[B, N, size]`. It is 0 for padding.

    Items go through one MLP, or attend to each other, or exchange messages along a graph's edges.
    """

    def __init__(self, parts: Mapping[str, Part], options: NetworkOptions) -> None:
        super().__init__()
        ((items, _),) = sets_in(parts)
        self.mask, self.size = items.mask, options.item_features
        width, layers = self.size, options.item_layers or _LAYERS
        self.fields = _Fields({k: x for k, x in parts.items() if x.items == items}, options)
        self.mlp = nn.Sequential(linear(self.fields.size, width, _GAIN, options), nn.ReLU())
        self.transformer: Transformer | None = None
        self.rounds = nn.ModuleList()
        if edges := {key: part for key, part in parts.items() if part.items != items}:
            self._links = next(key for key, part in edges.items() if part.kind == "links")
            self._edge_mask = next(x.items.mask for x in edges.values() if x.items)
            self.edges = _Fields({k: x for k, x in edges.items() if k != self._links}, options)
            rounds = range(options.item_layers or _ROUNDS)
            self.rounds.extend(_Messages(width, self.edges.size, options) for _ in rounds)
        elif options.encoder == "attention":
            self.transformer = Transformer(width, layers, options)
        else:
            for _ in range(1, layers):
                self.mlp.extend([linear(width, width, _GAIN, options), nn.ReLU()])

    def forward(self, obs: Obs) -> Tensor:
        held, codes = obs[self.mask], self.mlp(torch.cat(self.fields(obs), -1))
        if self.transformer:
            codes = self.transformer(codes, held > 0).relu()
        if self.rounds:
            graph = *self._ends(obs, codes.shape[1]), *self.edges(obs)
            for messages in self.rounds:
                codes = messages(codes, *graph)
            codes = codes.relu()
        return codes * held[..., None]

    def _ends(self, obs: Obs, nodes: int) -> tuple[Tensor, ...]:
        """As matrices, because a scatter's sums would not repeat on a GPU."""
        links = obs[self._links]
        is_end = links[..., None] == torch.arange(nodes, device=links.device)
        return (is_end * obs[self._edge_mask][..., None, None]).unbind(2)


class SetEncoder(GroupEncoder):
    """The maximum and the mean of the items' codes, and their number, for each frame."""

    def __init__(self, parts: Mapping[str, Part], options: NetworkOptions) -> None:
        super().__init__()
        self.parts, self.items = parts, ItemEncoder(parts, options)
        self._frames = parts[self.items.mask].stack
        self.size = (2 * self.items.size + 1) * (self._frames or 1)

    def forward(self, obs: Obs) -> Tensor:
        if self._frames:
            obs = {key: obs[key].flatten(0, 1) for key in self.parts}
        codes, count = self.items(obs), obs[self.items.mask].sum(-1, keepdim=True)
        # No code is negative, so the padding's zeros leave the maximum as it is.
        pooled = codes.amax(1), codes.sum(1) / count.clamp(min=1), count.log1p()
        return torch.cat(pooled, -1).reshape(-1, self.size)


class FrameAttention(GroupEncoder):
    """Each frame of a stack is a token. The code is what the newest learns from all of them."""

    def __init__(self, parts: Mapping[str, Part], options: NetworkOptions) -> None:
        super().__init__()
        self.parts, width = parts, options.item_features
        frame = {key: part.frame() for key, part in parts.items()}
        self._plain = [key for key, part in frame.items() if not part.items]
        encoders = [default_encoder(frame[key], options) for key in self._plain]
        encoders += [SetEncoder(own, options) for _, own in sets_in(frame)]
        self.encoders, inputs = nn.ModuleList(encoders), sum(each.size for each in encoders)
        self.embed = linear(inputs, width, 1.0, options)
        self.positions = nn.Parameter(torch.randn(next(iter(parts.values())).stack, width))
        self.transformer = Transformer(width, options.item_layers or _LAYERS, options)
        self.size = width + inputs

    def forward(self, obs: Obs) -> Tensor:
        frames = {key: obs[key].flatten(0, 1) for key in self.parts}
        inputs = [*(frames[key] for key in self._plain), *[frames] * len(self.encoders)]
        codes = torch.cat([encode(x) for encode, x in zip(self.encoders, inputs, strict=False)], -1)
        codes = codes.unflatten(0, (-1, len(self.positions)))
        heard = self.transformer(self.embed(codes) + self.positions)
        return torch.cat([heard[:, -1], codes[:, -1]], -1)


class ItemFeatures(nn.Module):
    """What a choice among items is made from: each item's code, mixed with a body's features."""

    def __init__(
        self, parts: Mapping[str, Part], features: int, options: NetworkOptions, members: int = 0
    ) -> None:
        """With `members`, it gives features for each member of an ensemble."""
        super().__init__()
        self._parts, self.items = parts, ItemEncoder(parts, options)
        self.size = 2 * self.items.size
        layer = partial(EnsembleLinear, members) if members else linear
        self.of_items = layer(self.items.size, self.size, _GAIN, options)
        self.of_features = layer(features, self.size, 1.0, options)

    def forward(self, obs: Obs, features: Tensor) -> Tensor:
        """`[B, N, size]`, or `[members, B, N, size]`."""
        codes = self.items(
            {k: obs[k][:, -1] if x.stack else obs[k] for k, x in self._parts.items()}
        )
        each = self.of_items(codes.flatten(0, 1)).unflatten(-2, codes.shape[:2])
        return (each + self.of_features(features).unsqueeze(-2)).relu()


def is_attended(part: Part) -> bool:
    """Whether `network=attention` changes how the part is encoded."""
    return bool(part.stack or (part.items and part.items.form != "graph"))


def group_encoders(parts: Mapping[str, Part], options: NetworkOptions) -> list[GroupEncoder]:
    """The encoders of those `parts` that are not read one by one."""
    if options.encoder == "mlp":
        return []
    attends = options.encoder == "attention"
    stacked = {key: part for key, part in parts.items() if part.stack and attends}
    sets = sets_in({key: part for key, part in parts.items() if key not in stacked})
    groups: list[GroupEncoder] = [SetEncoder(own, options) for _, own in sets]
    return [*groups, FrameAttention(stacked, options)] if stacked else groups
