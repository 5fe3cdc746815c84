"""How much memory a device has left, and tensors that take it late."""

from collections.abc import Sequence

import numpy as np
import torch

from rltrain.system.resources import free_memory


def free_bytes(device: torch.device) -> int:
    """How much more this process can allocate on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return free_memory()


def untouched_zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """On the host, NumPy's zeros take no memory until they are written."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))
    return torch.zeros(shape, dtype=dtype, device=device)


def sparing_zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Images stay untouched while steps are recorded, which is when a run needs the most memory.

    Floats get torch's alignment, on which the rounding of a matrix product may depend.
    """
    zeros = untouched_zeros if dtype == torch.uint8 else torch.zeros
    return zeros(shape, dtype=dtype, device=device)


def format_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
