"""The keys of the `algo` section that the off-policy algorithms share, offline ones too."""

from typing import Annotated, Literal

from rltrain.algorithms.interface import AlgorithmOptions
from rltrain.config.options import Count, Natural, Needs, Positive, Share, Unused
from rltrain.data.hindsight import GoalOptions
from rltrain.data.prioritized import PriorityOptions
from rltrain.envs.spec import Call

_FOR_ACTING = Unused(
    "{name} learns from the data alone, and steps counts its updates", lambda algo: algo.offline
)


class OffPolicyOptions(AlgorithmOptions):
    """The replay, its sampler and the pace of updates."""

    fixed_keys = (
        *AlgorithmOptions.fixed_keys,
        *("buffer_size", "sampler._target_", "prioritized", "hindsight"),
    )

    buffer_size: Annotated[Count, _FOR_ACTING]
    buffer_on: Literal["auto", "device", "host"]
    warmup_steps: Annotated[Natural, _FOR_ACTING]
    updates_per_step: Annotated[Positive, _FOR_ACTING]
    n_step: Count
    tau: Share
    sampler: Call | None
    prioritized: bool
    priorities: Annotated[PriorityOptions, Needs("prioritized")]
    hindsight: bool
    goals: Annotated[GoalOptions, Needs("hindsight")]
    context_length: Count | None
    burn_in: Natural
    data_share: Annotated[Share, _FOR_ACTING]
