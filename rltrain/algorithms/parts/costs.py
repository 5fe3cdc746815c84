"""The constrained side of any algorithm: the costs' scale, the multiplier, and any critics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from torch import Tensor

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.experience import COST
from rltrain.algorithms.parts.q_critics import ActorQOptions, make_critics
from rltrain.config.options import (
    Count,
    Fraction,
    Needs,
    NonNegative,
    Options,
    Positive,
    Share,
    Unused,
)
from rltrain.data.batch import Batch
from rltrain.data.episodes import Constraint, Episode
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.networks.actor_critic import ActorCritic, ActorQ
from rltrain.networks.normalizers import RewardNormalizer
from rltrain.runtime.draws import Draws
from rltrain.runtime.state import StateGroup
from rltrain.spaces.observations import TASK

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8  # Adam's
_LINEAR_UP_TO = 3.0  # limits


class ConstraintOptions(Options):
    """The `algo.constraint` section."""

    discounted: bool
    normalize_cost: bool
    window: Annotated[Count, Unused("algo.constraint.ema_rate is set", lambda own: own.ema_rate)]
    ema_rate: Share
    rule: Literal["pid", "gradient"]
    initial: NonNegative
    max: Positive
    lr: Annotated[NonNegative, Needs("rule", "gradient")]
    relative: Annotated[bool, Needs("rule", "pid")]
    kp: Annotated[NonNegative, Needs("rule", "pid")]
    ki: Annotated[NonNegative, Needs("rule", "pid")]
    kd: Annotated[NonNegative, Needs("rule", "pid")]
    delay: Annotated[Count, Needs("rule", "pid")]
    smoothing: Annotated[Fraction, Needs("rule", "pid")]
    margin: Fraction


class CostLimitOptions(AlgorithmOptions):
    """The keys of an algorithm that can keep to a cost limit."""

    fixed_keys = (
        *AlgorithmOptions.fixed_keys,
        *(f"constraint.{key}" for key in ("discounted", "normalize_cost", "rule", "initial")),
    )

    cost_limit: NonNegative | None
    constraint: Annotated[ConstraintOptions | None, Needs("cost_limit")]

    def limit(self) -> Constraint | None:
        """The constraint that `cost_limit` sets, if any."""
        if self.cost_limit is None:
            return None
        return Constraint(
            self.cost_limit, self.gamma if self.constraint_options().discounted else None
        )

    def constraint_options(self) -> ConstraintOptions:
        """The section `constraint`, which may only be null where there is no limit."""
        if self.constraint is None:
            raise BadInput(
                "algo.cost_limit needs the keys of algo.constraint. Remove `constraint: null` from "
                "the config, or copy them from configs/algo/common/constraint.yaml."
            )
        return self.constraint


class Multiplier:
    """The weight of the cost. `value` rises while episodes cost more than the limit.

    The PID rule is that of Stooke, Achiam and Abbeel (2020), in the form that OmniSafe uses.
    """

    def __init__(self, options: ConstraintOptions, limit: float) -> None:
        self._options, self._limit = options, limit
        self.value = self._integral = min(options.initial, options.max)
        self.cost: float | None = None  # the estimate of an episode's
        self._recent_costs: list[float] = []
        self._smooth_error, self._smooth_costs = 0.0, [0.0]
        self._mean = self._mean_square = 0.0
        self._updates = 0

    def update(self, costs: Sequence[float]) -> None:
        """Move the multiplier by the costs of the episodes that have just ended, if any."""
        if costs:
            self.cost = cost = self._estimate(costs)
            rule = self._pid if self._options.rule == "pid" else self._gradient_ascent
            self._updates += 1
            self.value = self._bounded(rule(cost))

    def state_dict(self) -> dict[str, Any]:
        return {
            name: item for name, item in vars(self).items() if name not in ("_options", "_limit")
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in self.state_dict()})

    def _estimate(self, costs: Sequence[float]) -> float:
        self._recent_costs = [*self._recent_costs, *costs][-max(self._options.window, len(costs)) :]
        if not self._options.ema_rate:
            return sum(self._recent_costs) / len(self._recent_costs)
        estimate = costs[0] if self.cost is None else self.cost
        for cost in costs:
            estimate += self._options.ema_rate * (cost - estimate)
        return estimate

    def _gradient_ascent(self, cost: float) -> float:
        """One Adam step up `value * (cost - limit)`."""
        error = cost - self._limit
        self._mean += (1 - _BETA1) * (error - self._mean)
        self._mean_square += (1 - _BETA2) * (error**2 - self._mean_square)
        size = math.sqrt(self._mean_square / (1 - _BETA2**self._updates)) + _EPSILON
        return self.value + self._options.lr * self._mean / (1 - _BETA1**self._updates) / size

    def _pid(self, cost: float) -> float:
        options = self._options
        # In limits, the error suits any size of cost. It is linear around the limit, so that it is
        # the mean cost which settles there, and bounded, so that the integral does not wind up.
        unit = (max(self._limit, abs(cost) / _LINEAR_UP_TO) or 1.0) if options.relative else 1.0
        error = (cost - self._limit) / unit
        self._integral = self._bounded(self._integral + options.ki * error)
        self._smooth_error += (1 - options.smoothing) * (error - self._smooth_error)
        smooth_cost = options.smoothing * self._smooth_costs[-1] + (1 - options.smoothing) * cost
        rise = max(0.0, smooth_cost - self._smooth_costs[0]) / unit
        self._smooth_costs = [*self._smooth_costs, smooth_cost][-options.delay :]
        return options.kp * self._smooth_error + self._integral + options.kd * rise

    def _bounded(self, value: float) -> float:
        return min(max(value, 0.0), self._options.max)


class Costs(StateGroup):
    """Keeps one cost limit. Its costs are one more column of values and advantages."""

    def __init__(
        self,
        constraint: Constraint,
        options: ConstraintOptions,
        gamma: float,
        setup: Setup,
        model: ActorCritic | ActorQ,
        warmup_steps: int = 0,
        actor_wait: int = 0,
    ) -> None:
        """The multiplier ignores random actions, and waits for an actor that can answer it."""
        self._constraint, self._normalize = constraint, options.normalize_cost
        # The cost swings around its target, so a target at the limit would break it half the time.
        self._multiplier = Multiplier(options, constraint.limit * (1 - options.margin))
        self._warmup_steps, self._actor_wait = warmup_steps, actor_wait
        self._stride = setup.steps_in(setup.num_envs)
        # Unclipped, because a rare cost is many deviations large.
        self._normalizer = setup.place(RewardNormalizer(model.cost_scale, setup.num_envs, gamma))
        self._weight = model.cost_scale.unit.new_zeros(())
        super().__init__(multiplier=self._multiplier, normalizer=self._normalizer)

    def update(self, rollout: Rollout) -> Tensor:
        """Move the multiplier, and return the round's costs as the critic learns them."""
        rollout = rollout.patched()
        self.observe(rollout)
        return self.scaled(rollout.cost, rollout.obs.get(TASK))

    def observe(self, rollout: Rollout) -> None:
        """Move the multiplier by the episodes that have ended, and count the round's costs."""
        episodes = filter(self._counts, rollout.episodes)
        self._multiplier.update([self._constraint.cost_of(each) for each in episodes])
        self._weight.fill_(self._multiplier.value)
        if self._normalize:
            self._normalizer.update(rollout, rollout.cost)
            self._normalizer.scale.unit.copy_(self._normalizer.scale.divisor)

    def scaled(self, costs: Tensor, tasks: Tensor | None) -> Tensor:
        """The env's costs as a critic learns them. Can run compiled."""
        return self._normalizer(costs, tasks)

    def penalize(self, advantages: Tensor, cost_advantages: Tensor) -> Tensor:
        """`(advantages - multiplier * cost_advantages) / (1 + multiplier)`. Can run compiled."""
        return (advantages - self._weight * cost_advantages) / (1 + self._weight)

    def metrics(self) -> dict[str, float]:
        """The multiplier and, once an episode has ended, the estimate of an episode's cost."""
        cost = self._multiplier.cost
        return {"multiplier": self._multiplier.value} | ({} if cost is None else {"cost": cost})

    def _counts(self, episode: Episode) -> bool:
        began = max(episode["step"] - episode["length"] * self._stride, 0)
        return began >= self._warmup_steps and episode["step"] > self._actor_wait


def make_costs(
    options: CostLimitOptions, setup: Setup, model: ActorCritic | ActorQ, warmup_steps: int = 0
) -> Costs | None:
    """The `Costs` of the run's limit, if it has one."""
    if (limit := options.limit()) is None:
        return None
    waits = warmup_steps, options.actor_wait
    return Costs(limit, options.constraint_options(), options.gamma, setup, model, *waits)


class CostCritics(StateGroup):
    """Learns the policy's discounted cost, and adds it to the actor's loss by the multiplier."""

    def __init__(
        self, costs: Costs, model: ActorQ, options: ActorQOptions, setup: Setup, draws: Draws
    ) -> None:
        self.costs = costs
        # A minimum would make the policy look safer than it is.
        means = {"target_reduction": "mean", "actor_reduction": "mean", "loss": "squared"}
        own = options.model_copy(update={"critic": options.critic.model_copy(update=means)})
        self._critics = make_critics(model, own, setup, draws, model.cost_critic)
        self.target = self._critics.target
        super().__init__(costs=self.costs, critics=self._critics)

    def learn(self, batch: Batch, next_action: Tensor, lr: Tensor) -> None:
        """One optimiser step toward the discounted cost, without any entropy. Runs compiled."""
        costs = self.costs.scaled(batch.columns[COST], batch.obs.get(TASK))
        self._critics.learn(replace(batch, reward=costs), next_action, 0.0, lr)

    def penalize(self, losses: Tensor, obs: Mapping[str, Tensor], action: Tensor) -> Tensor:
        """`(losses + multiplier * the action's cost) / (1 + multiplier)`. Runs compiled."""
        return -self.costs.penalize(-losses, self._critics.score(obs, action))

    def take_metrics(self) -> dict[str, float]:
        """The multiplier, the estimate that moves it, and the critics' metrics."""
        own = {f"cost_{name}": value for name, value in self._critics.take_metrics().items()}
        return self.costs.metrics() | own
