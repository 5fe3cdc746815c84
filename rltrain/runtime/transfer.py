"""Moving data and weights between the host and devices, always into the same tensors."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from rltrain.runtime.memory import sparing_zeros
from rltrain.runtime.optimizer import pack

HOST = torch.device("cpu")
ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Staged:
    """A tensor on a device with a NumPy `array` on the host. On the CPU they share memory.

    For data that is already made of tensors, `via_host=False` makes `array` the tensor itself.
    """

    def __init__(
        self, shape: Sequence[int], dtype: torch.dtype, device: torch.device, via_host: bool = True
    ) -> None:
        pinned, home = via_host and device.type == "cuda", HOST if via_host else device
        self._host = sparing_zeros(shape, dtype, home)
        self._host = self._host.pin_memory() if pinned else self._host
        self.array: Any = self._host.numpy() if via_host else self._host
        self.tensor = self._host if device == home else self._host.to(device, copy=True)
        self.is_copied = self.tensor is not self._host
        self._pinned = pinned

    def upload(self, wait: bool = True) -> None:
        if self.is_copied:
            self.tensor.copy_(self._host, non_blocking=self._pinned and not wait)

    def download(self, wait: bool = True) -> None:
        if self.is_copied:
            self._host.copy_(self.tensor, non_blocking=self._pinned and not wait)


class Shipment:
    """Staged tensors that cross together. A GPU copies in order, so only the last is waited for."""

    def __init__(self, parts: Iterable[Staged]) -> None:
        copied = [staged for staged in parts if staged.is_copied]
        self._parts = [(staged, staged is copied[-1]) for staged in copied]

    def upload(self) -> None:
        for staged, is_last in self._parts:
            staged.upload(wait=is_last)

    def download(self) -> None:
        for staged, is_last in self._parts:
            staged.download(wait=is_last)


class Replica(Generic[ModuleT]):
    """A module on the inference device that follows its original on the training device.

    Devices are compared as written, so `cpu:0` beside `cpu` takes the two-device path.
    """

    def __init__(self, original: ModuleT, source: torch.device, target: torch.device) -> None:
        self.module, self.source = original, source
        self._sources: list[Tensor] = []
        if source != target:
            self.module = copy.deepcopy(original).float().to(target)
            self._sources = [tensor.detach().view(-1) for tensor in float_tensors(original)]
            pinned = (source.type, target) == ("cuda", HOST)
            self._flat = pack(float_tensors(self.module), pinned)

    def sync(self) -> None:
        """Send weights and normaliser statistics across, in one copy."""
        if self._sources:
            self._flat.copy_(torch.cat([source.float() for source in self._sources]))


def float_tensors(module: nn.Module) -> list[Tensor]:
    """The weights and statistics that learning changes."""
    return [t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]


def copying_each(rows: Tensor, into: Tensor) -> Iterator[int]:
    """Copy each row in turn into a tensor on the same device, and yield the row's index."""
    # NumPy indexes like torch, and for a small row it is several times as fast.
    view: Any = Tensor.numpy if rows.device.type == "cpu" else Tensor.detach
    source, target = view(rows), view(into)
    for index in range(len(source)):
        target[:] = source[index]
        yield index
