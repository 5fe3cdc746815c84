"""Random tensors for compiled functions, which may not draw their own."""

import numpy as np
import torch
from torch import Tensor

from rltrain.compile.tape import Setting, planned


class Draws:
    """Tensors that `redraw` fills on their device.

    Each redraw is seeded from `generator`, so the state to save is the same on every device.
    """

    def __init__(self, generator: np.random.Generator, device: torch.device) -> None:
        self.generator, self._device = generator, device
        # MPS cannot draw integers this large, so it gets its numbers from the host.
        self._drawn_on = device if device.type == "cuda" else torch.device("cpu")
        self._source = torch.Generator(self._drawn_on)
        self._is_copied = device.type != self._drawn_on.type
        self._normals: list[Tensor] = []
        self._integers: list[Tensor] = []
        self._setting: Setting | None = None

    def normal(self, *shape: int) -> Tensor:
        """A new tensor that holds standard normal numbers after each `redraw`."""
        self._normals.append(torch.zeros(shape, device=self._device))
        return self._normals[-1]

    def integers(self, *shape: int) -> Tensor:
        """A new tensor that holds uniform integers below 2^63 after each `redraw`."""
        self._integers.append(torch.zeros(shape, dtype=torch.int64, device=self._device))
        return self._integers[-1]

    def redraw(self) -> None:
        """Fill every tensor with new numbers."""
        self._source.manual_seed(self.generator.bit_generator.random_raw())
        for tensors, fill in ((self._normals, Tensor.normal_), (self._integers, Tensor.random_)):
            for tensor in tensors:
                if self._is_copied:
                    drawn = torch.empty_like(tensor, device=self._drawn_on)
                    tensor.copy_(fill(drawn, generator=self._source))
                else:
                    fill(tensor, generator=self._source)
        if planned():
            tensors = [*self._normals, *self._integers]
            self._setting = self._setting or Setting([tensor.numpy() for tensor in tensors])
            self._setting.note()


def as_uniform(integers: Tensor) -> Tensor:
    """From the tensor of `Draws.integers` to numbers that are uniform between 0 and 1, open."""
    return ((integers % 2**23).float() + 0.5) / 2**23
