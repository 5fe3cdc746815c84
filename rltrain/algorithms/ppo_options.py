"""The `algo` section of PPO, and what follows from it."""

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.costs import ConstraintOptions
from rltrain.config.options import Count, NonNegative, Positive, Share
from rltrain.data.episodes import Constraint
from rltrain.data.minibatches import Windows
from rltrain.errors import BadInput
from rltrain.maths.schedules import Scheduled
from rltrain.networks.bounds import is_bounded_box
from rltrain.networks.heads import HeadOptions
from rltrain.spaces.actions import Actions, BoxActions
from rltrain.spaces.nesting import leaves_of

_USUAL_CONTEXT = 16


class PPOOptions(AlgorithmOptions):
    """The keys that PPO adds. `configs/algo/ppo.yaml` explains each."""

    fixed_keys = (
        *(*AlgorithmOptions.fixed_keys, "squash", "initial_log_std"),
        *ConstraintOptions.fixed_keys,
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
    pink_noise: bool

    def limit(self) -> Constraint | None:
        """The constraint that `cost_limit` sets, if any."""
        if self.cost_limit is None:
            return None
        return Constraint(self.cost_limit, self.gamma if self.constraint.discounted else None)

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        unused = super().unused_keys(actions)
        if self.target_kl is None:
            unused["kl_stops_critic"] = "algo.target_kl is not set"
        if not _boxes_in(actions):
            unused["squash"] = unused["initial_log_std"] = "the actions are discrete"
        if self.cost_limit is None:
            return unused | {"constraint": "algo.cost_limit is not set"}
        return unused | {f"constraint.{k}": why for k, why in self.constraint.unused_keys().items()}


def choose_head(options: PPOOptions, actions: Actions) -> HeadOptions:
    """The distribution that PPO gives these actions."""
    if not _boxes_in(actions):
        return HeadOptions(kind="categorical")
    if options.squash and not all(map(is_bounded_box, _boxes_in(actions))):
        raise BadInput("algo.squash=true needs bounds on every action. Use algo.squash=false.")
    return HeadOptions(
        kind="squashed_gaussian" if options.squash else "gaussian",
        initial_log_std=options.initial_log_std,
    )


def _boxes_in(actions: Actions) -> list[BoxActions]:
    return [leaf.actions for leaf in leaves_of(actions) if isinstance(leaf.actions, BoxActions)]


def plan_windows(options: PPOOptions, setup: Setup) -> Windows:
    """How rounds are cut into minibatches. Without memory, a window is one step."""
    steps, size = options.rollout_steps, options.batch_size
    context = options.context_length or min(_USUAL_CONTEXT, steps, size)
    if not setup.network.memory:
        context = 1
    elif context > steps:
        raise BadInput(
            f"algo.context_length={context} is longer than a rollout, which has {steps} steps. "
            "Lower it, or raise algo.rollout_steps."
        )
    windows = Windows(steps, setup.num_envs, context, size)
    if size > steps * setup.num_envs:
        setup.notify(f"algo.batch_size is cut to {steps * setup.num_envs}, the steps in a round.")
    elif size % context:
        used = context * windows.shape[1]
        setup.notify(f"algo.batch_size becomes {used}, a whole number of contexts of {context}.")
    return windows
