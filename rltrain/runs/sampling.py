"""Notices a policy that scores well when it samples, and poorly with its most likely action."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from rltrain.runs.terminal import format_score

_FEWEST_EPISODES = 20
_STANDARD_ERRORS = 4  # so that it is not luck
_SHARE_OF_THE_RETURN = 0.3  # so that it matters


def sampled_scores(returns: Sequence[float]) -> dict[str, float] | None:
    """Training episodes in the fields of an evaluation, as `run.json` keeps them."""
    if not returns:
        return None
    mean = statistics.fmean(returns)
    deviation = math.dist(returns, [mean] * len(returns)) / len(returns) ** 0.5
    return {"episodes": len(returns), "return_mean": mean, "return_std": deviation}


def sampling_notice(sampled: Any, deterministic: Any) -> str | None:
    """A sentence, if the scores `sampled` of training are far above those of `deterministic`."""
    if not (_are_scores(sampled) and _are_scores(deterministic)):
        return None
    high, low = sampled["return_mean"], deterministic["return_mean"]
    errors = (each["return_std"] / each["episodes"] ** 0.5 for each in (sampled, deterministic))
    far = max(_STANDARD_ERRORS * math.hypot(*errors), _SHARE_OF_THE_RETURN * max(high, -low))
    if sampled["episodes"] < _FEWEST_EPISODES or not high - low > far:
        return None
    return (
        f"The last training episodes, which sample their actions, scored {format_score(high)}, "
        f"but the deterministic policy {format_score(low)}. It may be stuck in a loop."
    )


def _are_scores(value: Any) -> bool:
    """They may come from a `run.json` that lacks them, or was edited."""
    fields = ("episodes", "return_mean", "return_std")
    has_numbers = isinstance(value, Mapping) and all(
        type(value.get(field)) in (int, float) for field in fields
    )
    return has_numbers and value["episodes"] > 0
