"""From one normalised part of an observation, `[B, *shape]`, to a code, `[B, size]`."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.errors import BadInput
from rltrain.networks.layers import Layers, initialize, linear
from rltrain.networks.options import NetworkOptions
from rltrain.spaces.describing import channels_last
from rltrain.spaces.observations import Part

_NATURE_LAYERS = (32, 8, 4), (64, 4, 2), (64, 3, 1)  # channels, kernel and stride (Mnih, 2015)
_NATURE_FROM_SIDE = 36  # a smaller image does not get through them
_PROJECTED = 50  # as in DrQ-v2 (Yarats et al., 2022)


class Encoder(nn.Module):
    """Turns one part of an observation into a code of `size` numbers."""

    size: int


class Flatten(Encoder):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self.size = math.prod(part.shape)

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.size)


class OneHot(Encoder):
    """The one-hot vectors of all elements, side by side."""

    element: Tensor
    value: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._elements = math.prod(part.shape)
        choices, starts = (np.resize(x, self._elements) for x in (part.choices, part.start))
        self.size = int(choices.sum())
        values = [np.arange(start, start + n) for start, n in zip(starts, choices, strict=True)]
        elements = np.repeat(np.arange(self._elements), choices)
        self.register_buffer("element", torch.tensor(elements), persistent=False)
        self.register_buffer("value", torch.tensor(np.concatenate(values)), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        values = values.reshape(-1, self._elements)
        return ((values if self._elements == 1 else values[:, self.element]) == self.value).float()


class TaskEmbedding(Encoder):
    """A learned vector for each task, of length 1 at most."""

    def __init__(self, part: Part, options: NetworkOptions) -> None:
        super().__init__()
        self.size = options.task_embedding
        self.one_hot = OneHot(part)  # a lookup's gradient would not repeat on a GPU
        self.vectors = nn.Parameter(torch.randn(part.choices[0], self.size) / math.sqrt(self.size))

    def forward(self, tasks: Tensor) -> Tensor:
        lengths = self.vectors.square().sum(-1, keepdim=True).clamp(min=1).sqrt()
        return self.one_hot(tasks) @ (self.vectors / lengths)


class ChannelsFirst(nn.Module):
    """Arranges an image as `[B, channels, height, width]`. Stacked frames become channels."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        frame = part.frame_shape
        is_last = len(frame) > 2 and channels_last(frame)
        self.sides = frame[-3:-1] if is_last else frame[-2:]
        self.channels = math.prod(part.shape) // math.prod(self.sides)
        colours = frame[-1] if is_last else 1
        self._shape = -1, self.channels // colours, *self.sides, colours

    def planes(self, images: Tensor) -> Tensor:
        """`[B, planes, height, width, colours]`, in the order in which they are stored."""
        return images.reshape(self._shape)

    def forward(self, images: Tensor) -> Tensor:
        """In memory the channels stay innermost, which is faster."""
        pixels = self.planes(images).permute(0, 2, 3, 1, 4).flatten(3).contiguous()
        return pixels.permute(0, 3, 1, 2)


class CNN(Encoder):
    """`network.cnn_layers`, or else the Nature CNN, or for a small image two 3x3 layers."""

    def __init__(self, part: Part, options: NetworkOptions, ends_in_maps: bool = False) -> None:
        """With `ends_in_maps`, no linear layer follows the convolutions."""
        super().__init__()
        self._arrange = ChannelsFirst(part)
        channels, side = self._arrange.channels, min(self._arrange.sides)
        large = side >= _NATURE_FROM_SIDE
        small_layers = (16, 3, 1 + (side > 20)), (32, 3, 1 + (side > 6))
        layers = options.cnn_layers or (_NATURE_LAYERS if large else small_layers)
        padding = 0 if large or options.cnn_layers else 1
        self.layers, gain = Layers(), math.sqrt(2)
        for outputs, kernel, stride in layers:
            if (side := (side + 2 * padding - kernel) // stride + 1) < 1:
                raise BadInput(f"network.cnn_layers leave nothing of {part}. Use fewer, or null.")
            convolution = nn.Conv2d(channels, outputs, kernel, stride, padding)
            self.layers.extend([initialize(convolution, gain, options), nn.ReLU()])
            channels = outputs
        self.layers.append(_FlattenPixels())
        self.size = flat = self.layers(self._arrange(torch.zeros(1, *part.shape))).shape[1]
        if not ends_in_maps:
            self.size = options.cnn_features or (512 if large else 128)
            self.layers.extend([initialize(nn.Linear(flat, self.size), gain, options), nn.ReLU()])

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(self._arrange(images))


class _FlattenPixels(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)  # in the order in which they lie


class Projection(Encoder):
    """One network's own view of the features of a shared encoder."""

    def __init__(self, part: Part, options: NetworkOptions) -> None:
        super().__init__()
        self.size = options.cnn_features or _PROJECTED
        layer = linear(part.shape[0], self.size, 1.0, options)
        self.layers = Layers(layer, nn.LayerNorm(self.size), nn.Tanh())

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)


def is_convolved(part: Part, options: NetworkOptions) -> bool:
    """Whether the part's default encoder is a CNN."""
    if part.items:
        return False
    if options.encoder == "cnn":
        return part.kind in ("image", "box", "binary") and len(part.frame_shape) > 1
    return options.encoder != "mlp" and part.kind == "image"


def default_encoder(part: Part, options: NetworkOptions) -> Encoder:
    if part.kind == "task":
        return TaskEmbedding(part, options)
    if part.kind == "features":
        return Projection(part, options)
    if part.kind == "discrete":
        return OneHot(part)
    return CNN(part, options) if is_convolved(part, options) else Flatten(part)
