"""Random tensors for compiled steps, which may not draw their own."""

import numpy as np
import torch
from torch import Tensor


class Draws:
    """Tensors that `redraw` fills on their device.

    Each redraw is seeded from `generator`, so the state to save is the same on every device.
    """

    def __init__(self, generator: np.random.Generator, device: torch.device) -> None:
        self.generator, self._device = generator, device
        self._source = torch.Generator("cpu" if device.type == "meta" else device)
        self._normals: list[Tensor] = []
        self._integers: list[Tensor] = []

    def normal(self, *shape: int) -> Tensor:
        self._normals.append(torch.zeros(shape, device=self._device))
        return self._normals[-1]

    def integers(self, *shape: int) -> Tensor:
        """Uniform below 2^63."""
        self._integers.append(torch.zeros(shape, dtype=torch.int64, device=self._device))
        return self._integers[-1]

    def redraw(self) -> None:
        self._source.manual_seed(self.generator.bit_generator.random_raw())
        for tensor in self._normals:
            tensor.normal_(generator=self._source)
        for tensor in self._integers:
            tensor.random_(generator=self._source)
