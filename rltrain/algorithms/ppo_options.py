"""The `algo` section of PPO."""

from rltrain.algorithms.interface import AlgorithmOptions
from rltrain.algorithms.parts.lagrange import ConstraintOptions
from rltrain.config.options import Count, NonNegative, Positive, Share
from rltrain.data.episodes import Constraint
from rltrain.maths.schedules import Scheduled
from rltrain.spaces.actions import Actions, BoxActions


class PPOOptions(AlgorithmOptions):
    fixed_keys = (
        *(*AlgorithmOptions.fixed_keys, "squash", "initial_log_std"),
        *("constraint.discounted", "constraint.normalize_cost", "constraint.rule"),
        "constraint.initial",
    )
    handles_memory = True

    epochs: Count
    gae_lambda: Share
    clip_range: Scheduled
    entropy_weight: Scheduled
    value_weight: NonNegative
    normalize_advantage: bool
    target_kl: Positive | None
    kl_stops_critic: bool
    squash: bool
    initial_log_std: float
    context_length: Count | None
    cost_limit: NonNegative | None
    constraint: ConstraintOptions

    def limit(self) -> Constraint | None:
        if self.cost_limit is None:
            return None
        return Constraint(self.cost_limit, self.gamma if self.constraint.discounted else None)

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        unused = super().unused_keys(actions)
        if self.target_kl is None:
            unused["kl_stops_critic"] = "algo.target_kl is not set"
        if not isinstance(actions, BoxActions):
            unused["squash"] = unused["initial_log_std"] = "the actions are discrete"
        if self.cost_limit is None:
            return unused | {"constraint": "algo.cost_limit is not set"}
        return unused | {f"constraint.{k}": why for k, why in self.constraint.unused_keys().items()}
