"""`algo.adaptive_kl`: learning rates that follow the KL, by rsl_rl's rule (Rudin et al., 2021)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rltrain.data.minibatches import Minibatch
from rltrain.errors import BadInput
from rltrain.maths.distributions import Distribution, kl_divergence, parameters_of
from rltrain.maths.schedules import Scheduled, value_at

_STEP, _LOWEST, _HIGHEST = 1.5, 1e-5, 1e-2
_UNCHANGED = 1e-6  # a KL this small is rounding: the policy is still that of the round's start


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


class RoundStart:
    """The policy's distribution in each row before a round's epochs, for the KL in closed form."""

    def __init__(self, policy: Callable[[slice], Distribution], rows: int, at_once: int) -> None:
        """`policy` gives the distribution now, for so many of the round's rows `at_once`."""
        self._policy = policy
        self._spans = [
            slice(first, min(first + at_once, rows)) for first in range(0, rows, at_once)
        ]
        try:
            with torch.no_grad():
                example = parameters_of(policy(slice(1)))
        except TypeError as kind:
            raise BadInput(
                f"algo.adaptive_kl has no formula for a {kind}. Use algo.target_kl instead."
            ) from None
        self._parameters = example.repeat(rows, 1)

    def remember(self) -> None:
        for span in self._spans:
            self._parameters[span] = parameters_of(self._policy(span))

    def divergences(self, batch: Minibatch) -> Tensor:
        """Each row's KL from then to now. Runs compiled."""
        return kl_divergence(self._parameters[batch.rows], batch.distribution)
