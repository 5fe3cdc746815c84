"""The keys of the `algo` section that every off-policy algorithm has."""

from typing import Literal

from rltrain.algorithms.interface import AlgorithmOptions
from rltrain.config.options import Count, Natural, Positive, Share
from rltrain.envs.spec import Call


class OffPolicyOptions(AlgorithmOptions):
    """The replay, its sampler and the pace of updates."""

    fixed_keys = (*AlgorithmOptions.fixed_keys, "buffer_size", "sampler._target_")

    buffer_size: Count
    buffer_on: Literal["auto", "device", "host"]
    sampler: Call | None = None  # optional, for programs from before this key
    warmup_steps: Natural
    updates_per_step: Positive
    n_step: Count
    tau: Share
