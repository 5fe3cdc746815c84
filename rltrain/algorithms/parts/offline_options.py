"""What an off-policy algorithm's keys mean when it learns from data alone."""

from typing import ClassVar

from rltrain.algorithms.parts.off_policy_options import OffPolicyOptions
from rltrain.spaces.actions import Actions

_FOR_ACTING = ("buffer_size", "warmup_steps", "updates_per_step", "data_share")


class OfflineOptions(OffPolicyOptions):
    """Derive from this first, and then from the online algorithm's options."""

    offline: ClassVar[bool] = True

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        """Keys that have no effect in this run, each with the reason."""
        why = f"{self.name} learns from the data alone, and steps counts its updates"
        return super().unused_keys(actions) | dict.fromkeys(_FOR_ACTING, why)
