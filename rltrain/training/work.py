"""How much arithmetic a model's steps take, from which `auto` chooses devices and threads."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from rltrain.compile.torch_private import DispatchMode
from rltrain.networks.actor_critic import Model
from rltrain.networks.user_modules import EXAMPLE_ROWS, example

_aten = torch.ops.aten
_PRODUCTS = (_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm)


@dataclass(frozen=True)
class Work:
    """Counts of multiply-adds."""

    acting: int  # for one step of all envs
    update: int  # for the forward pass of one batch through the whole model


def measure_work(model: Model, device: torch.device, envs: int, batch_size: int) -> Work:
    """Count the products that the actor really runs, and estimate the critics' from their weights.

    A convolution uses each weight at many positions: a critic's, as often as the actor's.
    """
    actor, observations = model.actor, model.architecture.observations.for_actor()
    obs = {
        key: example(observations.parts[key]).to(device, dtype)
        for key, (_, dtype) in observations.layouts().items()
    }
    noise = torch.zeros(EXAMPLE_ROWS, actor.head.size, device=device)
    carry = torch.zeros(EXAMPLE_ROWS, actor.body.carry_size, device=device)
    with torch.no_grad(), _Products() as counted:
        actor(obs, noise, carry)
    in_actor = (counted.dense + counted.convolved) // EXAMPLE_ROWS

    (all_dense, all_kernels), (dense, kernels) = _weights(model), _weights(actor)
    uses = counted.convolved / EXAMPLE_ROWS / kernels if kernels else 1
    in_critics = all_dense - dense + round((all_kernels - kernels) * uses)
    return Work(acting=in_actor * envs, update=(in_actor + in_critics) * batch_size)


class _Products(DispatchMode):
    """Adds up multiply-adds. torch's own FlopCounterMode takes seconds to import what it needs."""

    def __init__(self) -> None:
        super().__init__()
        self.dense = self.convolved = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.overloadpacket in _PRODUCTS:
            self.dense += result.numel() * args[-1].shape[-2]
        elif op.overloadpacket is _aten.convolution:
            self.convolved += result.numel() * args[1].shape[1:].numel()
        return result


def _weights(module: nn.Module) -> tuple[int, int]:
    """The number of weights outside convolutions, and in them."""
    convolutions = [m for m in module.modules() if isinstance(m, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    kernels = sum(convolution.weight.numel() for convolution in convolutions)
    return sum(parameter.numel() for parameter in module.parameters()) - kernels, kernels
