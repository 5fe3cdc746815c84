"""What makes one evaluation better than another: `eval.metric`, inside any cost limit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rltrain.data.episodes import Constraint
from rltrain.envs.logged import is_column_of
from rltrain.errors import BadInput, suggest
from rltrain.runs.terminal import short_name

_ALWAYS = "return", "return_std", "length", "success", "cost"
_OF_A_CONTEST = "win", "draw", "loss", "points", "opponent_return"
_LOWER_LEADS = "cost", "discounted_cost", "violation", "loss"
_ONLY_WHEN_THEY_HAPPEN = "success", "cost"  # an env may report these so


@dataclass(frozen=True)
class Criterion:
    """A field of the evaluations, with or without its `_mean` or `_rate`, and its direction."""

    metric: str = "return"
    better: str | None = None

    @property
    def sign(self) -> int:
        by_default = "lower" if short_name(self.metric) in _LOWER_LEADS else "higher"
        return -1 if (self.better or by_default) == "lower" else 1

    def value_in(self, scores: Mapping[str, Any]) -> float | None:
        """None if the evaluation has no number for it."""
        fields = f"{self.metric}_mean", f"{self.metric}_rate", self.metric
        value = next((scores[field] for field in fields if field in scores), math.nan)
        return None if math.isnan(value) else value

    def merit(self, scores: Mapping[str, Any], limit: Constraint | None) -> tuple[float, ...]:
        """Larger is better. Outside a cost limit the distance to it counts, and else the metric.

        Evaluations that lack the metric come last, in the order of their returns.
        """
        inside, value = -limit.excess(scores) if limit else 0.0, self.value_in(scores)
        if value is not None:
            return inside, self.sign * value, math.inf
        is_zero = short_name(self.metric) in _ONLY_WHEN_THEY_HAPPEN
        return inside, 0.0 if is_zero else -math.inf, scores["return_mean"]

    def check(self, log_keys: Sequence[str], limit: Constraint | None, is_contest: bool) -> None:
        """Raise `BadInput` if no evaluation of such a run could report the metric."""
        known = [*_ALWAYS, *_OF_A_CONTEST * is_contest]
        known += [limit.field, "violation"] if limit else []
        names = self.metric, short_name(self.metric)
        is_logged = any(is_column_of(name, key) for name in names for key in log_keys)
        if not (is_logged or names[1] in known or self.metric.startswith("return/")):
            raise BadInput(
                f"The evaluations report no eval.metric={self.metric}. "
                f"{suggest(self.metric, {*known, *log_keys})} "
                f"For a key of the env's info, add 'env.log_keys=[{self.metric}]'."
            )


BY_RETURN = Criterion()
