"""Experience as data: rollouts, minibatches, the replay and its samplers."""

from typing import TYPE_CHECKING

from rltrain.lazy import exporting

if TYPE_CHECKING:
    from rltrain.data.batch import Batch, Places
    from rltrain.data.minibatches import Minibatch
    from rltrain.data.replay import DRAWS_PER_SAMPLE, Column, Replay
    from rltrain.data.rollout import Rollout
    from rltrain.data.samplers import Sampler, SamplerSetup, Uniform

__all__ = [
    "DRAWS_PER_SAMPLE",
    "Batch",
    "Column",
    "Minibatch",
    "Places",
    "Replay",
    "Rollout",
    "Sampler",
    "SamplerSetup",
    "Uniform",
]
__getattr__ = exporting(__name__, "batch", "minibatches", "replay", "rollout", "samplers")
