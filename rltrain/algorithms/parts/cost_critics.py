"""The constrained side of an off-policy actor: critics of the cost, and the multiplier."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from rltrain.algorithms.interface import Setup
from rltrain.algorithms.parts.costs import ConstraintOptions, Costs
from rltrain.algorithms.parts.q_critics import ActorQOptions, make_critics
from rltrain.algorithms.parts.replay_plan import COST
from rltrain.config.options import NonNegative
from rltrain.data.batch import Batch
from rltrain.data.episodes import Constraint
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.networks.actor_critic import ActorQ
from rltrain.runtime.draws import Draws
from rltrain.runtime.state import StateGroup
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import TASK


class ConstrainedOptions(ActorQOptions):
    """The keys of an actor with critics that can keep to a cost limit."""

    fixed_keys = (*ActorQOptions.fixed_keys, *ConstraintOptions.fixed_keys)
    handles_memory = True

    cost_limit: NonNegative | None
    constraint: ConstraintOptions | None

    def limit(self) -> Constraint | None:
        """The constraint that `cost_limit` sets, if any."""
        if self.cost_limit is None or self.constraint is None:
            return None
        return Constraint(self.cost_limit, self.gamma if self.constraint.discounted else None)

    def unused_keys(self, actions: Actions) -> dict[str, str]:
        """Keys that have no effect in this run, each with the reason."""
        unused = super().unused_keys(actions)
        if self.cost_limit is None or self.constraint is None:
            return unused | {"constraint": "algo.cost_limit is not set"}
        return unused | {f"constraint.{k}": why for k, why in self.constraint.unused_keys().items()}


class CostCritics:
    """Learns the policy's discounted cost, and adds it to the actor's loss by the multiplier."""

    def __init__(
        self, model: ActorQ, options: ConstrainedOptions, setup: Setup, draws: Draws
    ) -> None:
        limit = options.limit()
        assert limit
        assert options.constraint
        waits = options.warmup_steps, options.actor_wait
        self._costs = Costs(limit, options.constraint, options.gamma, setup, model, *waits)
        # A minimum would make the policy look safer than it is.
        means = {"target_reduction": "mean", "actor_reduction": "mean", "loss": "squared"}
        own = options.model_copy(update={"critic": options.critic.model_copy(update=means)})
        self._critics = make_critics(model, own, setup, draws, model.cost_critic)
        self.target = self._critics.target
        self._state = StateGroup(costs=self._costs, critics=self._critics)

    def observe(self, rollout: Rollout) -> None:
        """Move the multiplier by the episodes that have ended in a round."""
        self._costs.observe(rollout)

    def learn(self, batch: Batch, next_action: Tensor, lr: Tensor) -> None:
        """One optimiser step toward the discounted cost, without any entropy. Runs compiled."""
        costs = self._costs.scaled(batch.columns[COST], batch.obs.get(TASK))
        self._critics.learn(replace(batch, reward=costs), next_action, 0.0, lr)

    def penalize(self, losses: Tensor, obs: Mapping[str, Tensor], action: Tensor) -> Tensor:
        """`(losses + multiplier * the action's cost) / (1 + multiplier)`. Runs compiled."""
        return -self._costs.penalize(-losses, self._critics.score(obs, action))

    def take_metrics(self) -> dict[str, float]:
        """The multiplier, the estimate that moves it, and the critics' metrics."""
        own = {f"cost_{name}": value for name, value in self._critics.take_metrics().items()}
        return self._costs.metrics() | own

    def state_dict(self) -> dict[str, Any]:
        """The multiplier, the costs' scale, the optimiser and the target network."""
        return self._state.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load in place."""
        self._state.load_state_dict(state)


def cost_critics(
    model: ActorQ, options: ConstrainedOptions, setup: Setup, draws: Draws
) -> dict[str, CostCritics]:
    """One entry if the run has a cost limit, and otherwise none. Its key names its state."""
    if options.cost_limit is not None and options.constraint is None:
        raise BadInput(
            "algo.cost_limit needs the keys of algo.constraint. Remove `constraint: null` from "
            "the config, or copy them from configs/algo/common/constraint.yaml."
        )
    return {"costs": CostCritics(model, options, setup, draws)} if options.limit() else {}
