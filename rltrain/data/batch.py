"""A batch of transitions, which is all that an off-policy update learns from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rltrain.maths.losses import weighted_mean


class Places(NamedTuple):
    """Slots of a replay. The two tensors broadcast against each other."""

    env: Tensor  # whose ring
    position: Tensor  # in that ring, counted from its first write without wrapping around


@dataclass(frozen=True)
class Context:
    """What a memory reads for a batch whose rows lie in `W` runs of `T` observations."""

    obs: dict[str, Tensor]  # `[T * W, ...]`, time-major
    starts: Tensor  # `[T, W]`: the memory is emptied before this observation
    rows: slice  # of `obs`: those that are the batch's `obs`
    next_rows: Tensor  # and those that are its `next_obs`


@dataclass(frozen=True)
class Batch:
    """`B` transitions of up to n steps: `Q(obs, sample) = reward + discount * V(next_obs)`."""

    obs: dict[str, Tensor]
    sample: Tensor  # the policy's own draw, before any clip, tanh or rescaling
    reward: Tensor  # the discounted sum over the k steps
    discount: Tensor  # gamma^k, or 0 after a termination
    next_obs: dict[str, Tensor]
    weight: Tensor | None = None  # of each row in every loss; a row of weight 0 is still finite
    columns: dict[str, Tensor] = field(default_factory=dict)  # the replay's further columns
    places: Places | None = None  # of each row's first step, if it came from a replay
    context: Context | None = None  # only for a network with memory

    def mean(self, losses: Tensor) -> Tensor:
        """The mean of `losses`, `[..., B]`, in which each row counts by its `weight`."""
        return weighted_mean(losses, self.weight)

    def map(self, function: Callable[..., Tensor], *others: "Batch") -> "Batch":
        """`function` of each tensor and its counterparts in `others`. `places` stay as they are."""
        return _mapped(function, self, *others)

    def to(self, device: torch.device) -> "Batch":
        """A copy on `device`, without `places`, which only mean something beside the replay."""
        return replace(self, places=None).map(lambda tensor: tensor.to(device, copy=True))

    def tensors(self) -> list[Tensor]:
        """Every tensor that `to` copies, always in the same order."""
        groups = [*self.obs.values(), *self.next_obs.values(), *self.columns.values()]
        if context := self.context:
            groups += [*context.obs.values(), context.starts, context.next_rows]
        weight = [] if self.weight is None else [self.weight]
        return [*groups, self.sample, self.reward, self.discount, *weight]


def _mapped(function: Callable[..., Tensor], own: Any, *others: Any) -> Any:
    if isinstance(own, Batch | Context):
        return replace(own, **_mapped(function, vars(own), *map(vars, others)))
    if isinstance(own, dict):
        return {key: _mapped(function, own[key], *(x[key] for x in others)) for key in own}
    return function(own, *others) if isinstance(own, Tensor) else own
