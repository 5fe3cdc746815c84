"""Pure functions: losses, returns, distributions, moments and schedules."""

from typing import TYPE_CHECKING

from rltrain.lazy import exporting

if TYPE_CHECKING:
    from rltrain.maths.distributions import (
        Categorical,
        Deterministic,
        Distribution,
        Gaussian,
        Greedy,
        SquashedGaussian,
        pick,
    )
    from rltrain.maths.losses import (
        approximate_kl,
        clipped_surrogate,
        cross_entropy,
        huber_error,
        soft_policy_loss,
        squared_error,
        weighted_mean,
    )
    from rltrain.maths.returns import generalized_advantages
    from rltrain.maths.schedules import Scheduled

__all__ = [
    "Categorical",
    "Deterministic",
    "Distribution",
    "Gaussian",
    "Greedy",
    "Scheduled",
    "SquashedGaussian",
    "approximate_kl",
    "clipped_surrogate",
    "cross_entropy",
    "generalized_advantages",
    "huber_error",
    "pick",
    "soft_policy_loss",
    "squared_error",
    "weighted_mean",
]
__getattr__ = exporting(__name__, "distributions", "losses", "returns", "schedules")
