"""Whether the acting function can be shared among actors, and its copy for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.collecting.acting import Acting
from rltrain.collecting.round_actor import DECISION, ActingCode
from rltrain.compile.recording import Recording, record
from rltrain.compile.torch_private import storage_id
from rltrain.compile.trace import Untraceable
from rltrain.envs.vector.interface import group
from rltrain.spaces.observations import Arrays


def treats_rows_apart(acting: Acting, obs: Arrays) -> Recording | None:
    """The recording of `acting`, if no row's result depends on other rows or on earlier calls."""
    acting.send(obs, 0.0)
    try:
        recording = record(acting.explore_kernel)
    except Untraceable:  # such as one that draws random numbers
        return None
    by_row = [*acting.tensors().values(), *([] if acting.features is None else [acting.features])]
    if not set(map(storage_id, recording.written)) <= set(map(storage_id, by_row)):
        return None  # it keeps something from call to call
    if not recording.user_code:
        return recording
    if not acting.program.is_compiled():  # then nothing watches its Python state
        return None
    results, carry = [], acting.carry.clone()
    for shift in (0, 1):
        for rows in group(acting.tensors(), "obs").values():
            if rows.is_floating_point():
                rows[1:] += shift
            elif rows.dtype == torch.uint8:
                rows[1:] ^= shift
        acting.explore_kernel()
        results.append([acting.tensors()[name][0].clone() for name in (*DECISION, "carry")])
        acting.carry.copy_(carry)
    return recording if all(map(torch.equal, *results)) else None


@dataclass(frozen=True)
class ShippedActing:
    code: ActingCode
    weights: dict[int, np.ndarray]  # the bytes of the blocks that the code only reads

    @classmethod
    def of(cls, acting: Acting, recording: Recording) -> "ShippedActing | None":
        """None unless it is all native code, and its results are all that an actor hands back."""
        is_native = acting.program.is_compiled() and acting.carry.device.type == "cpu"
        if not is_native or acting.features is not None:
            return None
        from rltrain.compile.native.building import portable  # an eager run does without LLVM

        if not (built := portable(recording)):
            return None
        function, blocks = built
        numbers = {storage_id(block): number for number, block in enumerate(blocks)}
        tensors: dict[Any, Any] = {}
        for name, tensor in acting.tensors().items():
            if tensor.numel():
                if storage_id(tensor) not in numbers:  # an input that the code never reads
                    numbers[storage_id(tensor)] = len(blocks)
                    blocks = [*blocks, tensor]
                tensors[name] = numbers[storage_id(tensor)], (*tensor.shape,), tensor.numpy().dtype
        own = {0, *(number for number, _, _ in tensors.values())}
        every = dict(enumerate(map(_bytes_of, blocks)))
        code = ActingCode(function, {number: every[number] for number in own}, tensors)
        return cls(code, {number: x for number, x in every.items() if number not in own})

    def send_weights(self, shared: dict[int, np.ndarray]) -> None:
        for number, block in self.weights.items():
            shared[number][:] = block


def _bytes_of(tensor: Tensor) -> np.ndarray:
    return tensor.detach().view(-1).view(torch.uint8).numpy()
