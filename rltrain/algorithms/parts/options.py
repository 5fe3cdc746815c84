"""The keys of the `algo` section that the off-policy and the offline algorithms share."""

from typing import ClassVar, Literal

from rltrain.algorithms.interface import AlgorithmOptions
from rltrain.config.options import Count, Natural, Positive, Share
from rltrain.data.hindsight import GoalOptions
from rltrain.data.prioritized import PriorityOptions
from rltrain.envs.spec import Call
from rltrain.spaces.actions import Actions

_FOR_ACTING = ("buffer_size", "warmup_steps", "updates_per_step", "data_share")


class OffPolicyOptions(AlgorithmOptions):
    """The replay, its sampler and the pace of updates."""

    fixed_keys = (
        *AlgorithmOptions.fixed_keys,
        *("buffer_size", "sampler._target_", "prioritized", "hindsight"),
    )

    buffer_size: Count
    buffer_on: Literal["auto", "device", "host"]
    warmup_steps: Natural
    updates_per_step: Positive
    n_step: Count
    tau: Share
    sampler: Call | None
    prioritized: bool
    priorities: PriorityOptions
    hindsight: bool
    goals: GoalOptions
    context_length: Count | None
    burn_in: Natural
    data_share: Share

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        """Keys that have no effect in this run, each with the reason."""
        unused = super().unused_keys(actions)
        if not self.prioritized:
            unused["priorities"] = "algo.prioritized is false"
        if not self.hindsight:
            unused["goals"] = "algo.hindsight is false"
        return unused


class OfflineOptions(OffPolicyOptions):
    """Derive from this first, and then from the online algorithm's options."""

    offline: ClassVar[bool] = True

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        """Keys that have no effect in this run, each with the reason."""
        why = f"{self.name} learns from the data alone, and steps counts its updates"
        return super().unused_keys(actions) | dict.fromkeys(_FOR_ACTING, why)
