"""Moving data and weights between the host and devices, always into the same tensors."""

import copy
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.runtime import ranks
from rltrain.runtime.memory import free_bytes, sparing_zeros
from rltrain.runtime.optimizer import ModuleT, pack

HOST = torch.device("cpu")
PIECE_BYTES = 2**26  # what crosses at a time on the way to the disk


class Staged:
    """A tensor on a device with a NumPy `array` on the host. On the CPU they share memory.

    For data that is already made of tensors, `via_host=False` makes `array` the tensor itself.
    """

    def __init__(
        self, shape: Sequence[int], dtype: torch.dtype, device: torch.device, via_host: bool = True
    ) -> None:
        self._pinned, home = via_host and device.type == "cuda", HOST if via_host else device
        self._host = sparing_zeros(shape, dtype, home)
        self._host = self._host.pin_memory() if self._pinned else self._host
        self.array: Any = self._host.numpy() if via_host else self._host
        self.tensor = self._host if device == home else self._host.to(device, copy=True)
        self.is_copied = self.tensor is not self._host

    def upload(self, wait: bool = True) -> None:
        if self.is_copied:
            self.tensor.copy_(self._host, non_blocking=self._pinned and not wait)

    def download(self, wait: bool = True) -> None:
        if self.is_copied:
            self._host.copy_(self.tensor, non_blocking=self._pinned and not wait)


class BatchedTransfer:
    """Staged tensors that cross together. A GPU copies in order, so only the last is waited for."""

    def __init__(self, parts: Iterable[Staged]) -> None:
        copied = [staged for staged in parts if staged.is_copied]
        self._parts = [(staged, staged is copied[-1]) for staged in copied]

    def upload(self, wait: bool = True) -> None:
        for staged, is_last in self._parts:
            staged.upload(wait=wait and is_last)

    def download(self) -> None:
        for staged, is_last in self._parts:
            staged.download(wait=is_last)


def downloaded(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Arrays with the values of small tensors of one device. The host waits only once."""
    own = [x.detach().float() if x.dtype == torch.bfloat16 else x.detach() for x in tensors]
    if not own:
        return []
    whole = torch.cat([x.flatten().contiguous().view(torch.uint8) for x in own]).cpu().numpy()
    pieces = np.split(whole, np.cumsum([x.nbytes for x in own[:-1]], dtype=int))
    kinds = [str(x.dtype).removeprefix("torch.") for x in own]
    return [p.copy().view(k).reshape(x.shape) for p, k, x in zip(pieces, kinds, own, strict=True)]


class Replica(Generic[ModuleT]):
    """A module on the inference device that follows its original on the training device.

    Devices are compared as written, so `cpu:0` beside `cpu` takes the two-device path.
    """

    def __init__(
        self, original: ModuleT, source: torch.device, target: torch.device, lags: bool = False
    ) -> None:
        """One that `lags` is a copy on the same device too, so that only `sync` changes it."""
        self.module, self.source, self.target = original, source, target
        self._sources: list[Tensor] = []
        if source != target or lags:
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


def savable_part(part: Tensor) -> Tensor:
    """A slice of a large tensor, for a `state_dict`. Nothing is copied here.

    torch would save the whole storage of a plain slice. A GPU's slice is left to `on_the_host`.
    """
    return torch.from_numpy(part.numpy()) if part.device.type == "cpu" else part


def on_the_host(state: Any, scratch: Path) -> Any:
    """`state`, with a copy on the host in place of each tensor that is on a GPU.

    The copies take up to half of the free memory. Others are mapped from unnamed files in the
    folder `scratch`, which go away with them.
    """
    room = free_bytes(HOST) // 2 // ranks.on_this_machine()[1]

    def bring(value: Any) -> Any:
        nonlocal room
        if isinstance(value, dict):
            brought = copy.copy(value)  # a module's state has attributes too
            brought.update({key: bring(item) for key, item in value.items()})
            return brought
        if type(value) in (list, tuple):
            return type(value)(map(bring, value))
        if not isinstance(value, Tensor) or value.device.type == "cpu":
            return value
        if value.nbytes > max(room, PIECE_BYTES):
            return _through_a_file(value.detach(), scratch)
        room -= value.nbytes
        return value.detach().cpu()

    return bring(state)


def _through_a_file(tensor: Tensor, folder: Path) -> Tensor:
    """The file is written before it is mapped: on a full disk, writing to a map kills a process."""
    with tempfile.TemporaryFile(dir=folder) as file:
        for piece in tensor.reshape(-1).view(torch.uint8).split(PIECE_BYTES):
            file.write(piece.cpu().numpy().data)
        file.flush()
        mapped = np.memmap(file, np.uint8, mode="r+")
    return torch.from_numpy(mapped).view(tensor.dtype).view(tensor.shape)
