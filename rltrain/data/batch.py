"""A batch of transitions, which is all that an off-policy update learns from."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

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

    def to(self, device: torch.device) -> "Batch":
        """A copy on `device`, without `places`, which only mean something beside the replay."""

        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, copy=True)

        def move_all(group: dict[str, Tensor]) -> dict[str, Tensor]:
            return {key: move(tensor) for key, tensor in group.items()}

        obs, next_obs, columns = map(move_all, (self.obs, self.next_obs, self.columns))
        steps = move(self.sample), move(self.reward), move(self.discount)
        weight = None if self.weight is None else move(self.weight)
        context = self.context and replace(
            self.context,
            obs=move_all(self.context.obs),
            starts=move(self.context.starts),
            next_rows=move(self.context.next_rows),
        )
        return Batch(obs, *steps, next_obs, weight, columns, context=context)

    def tensors(self) -> list[Tensor]:
        """Every tensor that `to` copies, always in the same order."""
        groups = [*self.obs.values(), *self.next_obs.values(), *self.columns.values()]
        if context := self.context:
            groups += [*context.obs.values(), context.starts, context.next_rows]
        weight = [] if self.weight is None else [self.weight]
        return [*groups, self.sample, self.reward, self.discount, *weight]
