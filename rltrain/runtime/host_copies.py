"""Brings a GPU's tensors to the host for saving, also when they do not fit in the host's memory."""

import copy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.runtime import ranks
from rltrain.runtime.memory import free_bytes
from rltrain.runtime.transfer import HOST

PIECE_BYTES = 2**26  # what crosses at a time on the way to the disk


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
