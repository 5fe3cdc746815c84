"""`algo.adaptive_kl`: learning rates that follow the KL, by rsl_rl's rule (Rudin et al., 2021)."""

import torch
from torch import Tensor, nn

from rltrain.errors import BadInput
from rltrain.maths.schedules import Scheduled, value_at

_STEP, _LOWEST, _HIGHEST = 1.5, 1e-5, 1e-2
_UNCHANGED = 1e-8  # a KL this small is rounding: the policy is still the one that acted


class AdaptiveRate(nn.Module):
    """A factor on the learning rates. It keeps the peak of `lr` between 1e-5 and 1e-2."""

    factor: Tensor

    def __init__(self, target: float, lr: Scheduled) -> None:
        super().__init__()
        if not (peak := max(value_at(lr, percent / 100) for percent in range(101))):
            raise BadInput("algo.adaptive_kl scales algo.lr, which is 0. Give it a rate.")
        self._target, self._bounds = target, (min(_LOWEST / peak, 1), max(_HIGHEST / peak, 1))
        self.register_buffer("factor", torch.ones(()))

    def follow(self, kl: Tensor) -> Tensor:
        """Lower it above twice the target, and raise it below half of that. Runs compiled."""
        is_low = (kl > _UNCHANGED) & (kl < self._target / 2)
        raised = torch.where(is_low, self.factor * _STEP, self.factor)
        moved = torch.where(kl > 2 * self._target, self.factor / _STEP, raised)
        return self.factor.copy_(moved.clamp(*self._bounds))
