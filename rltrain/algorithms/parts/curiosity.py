"""`algo.curiosity`: a bonus for what is new, which the policy learns from and no score counts."""

from typing import Any, Protocol

import torch
from torch import Tensor

from rltrain.algorithms.interface import Setup
from rltrain.algorithms.parts.elliptical import EllipticalBonus
from rltrain.config.options import Options, parse
from rltrain.data.rollout import Rollout
from rltrain.envs.spec import Call
from rltrain.envs.user_code import invoke
from rltrain.errors import BadInput, RunFailure
from rltrain.maths.schedules import Schedule, Scheduled
from rltrain.networks.normalizers import RunningMoments
from rltrain.runtime.state import Stateful, from_plain, to_plain
from rltrain.runtime.tensor_groups import Hyperparameters

_USUAL_WEIGHT = Schedule(start=0.03, end=0.0)
_REMEMBERED_STEPS = 10_000  # by the bonus's mean and deviation, since it drifts as a run goes on
_CLIP = 5.0  # deviations


class Bonus(Stateful, Protocol):
    """What `algo.curiosity._target_` names. Its constructor gets `setup`, if it takes that."""

    def __call__(self, rollout: Rollout) -> Tensor:
        """How new each step of the round is, `[T, N]`, in any unit. It sees each round once."""


class _Weight(Options):
    weight: Scheduled = _USUAL_WEIGHT


class Curiosity:
    """Standardises a `Bonus`, and knows its weight.

    With a mean of 0 it pays nothing for staying alive, which would keep a policy from its goal.
    """

    def __init__(self, setting: bool | Scheduled | Call, setup: Setup, rollout_steps: int) -> None:
        weight = _USUAL_WEIGHT if setting is True else setting
        if isinstance(weight, dict):
            call = dict(weight)
            own = {"weight": call.pop("weight")} if "weight" in call else {}
            self.bonus, weight = (
                _users_bonus(call, setup),
                parse(_Weight, own, "algo.curiosity").weight,
            )
        else:
            self.bonus = EllipticalBonus(setup, rollout_steps)
        self._round_steps = setup.steps_in(rollout_steps * setup.num_envs)
        self._steps, self._total_steps = 0, setup.steps
        self._weight = Hyperparameters(setup.device, weight=weight)
        rate = min(self._round_steps / _REMEMBERED_STEPS, 1.0)
        self._moments = setup.place(RunningMoments([], ema_rate=rate))

    def score(self, rollout: Rollout) -> Tensor:
        """Take in a round, and return each step's bonus in deviations. It is 0 in absent rows."""
        self._weight.advance(self._steps / self._total_steps)
        self._steps += self._round_steps
        moments, present = self._moments, rollout.present
        raw = torch.as_tensor(self.bonus(rollout.patched())).detach().to(rollout.reward)
        if raw.shape != rollout.reward.shape:
            raise RunFailure(
                f"algo.curiosity should give a bonus for each step, of shape "
                f"{tuple(rollout.reward.shape)}, not {tuple(raw.shape)}."
            )
        moments.update(raw, None, present)
        # A bonus that never varies leaves only rounding, which must not be scaled up.
        mean, variance = moments.mean.float(), moments.variance.float()
        deviation = (variance + (1e-3 * mean).square() + 1e-30).sqrt()
        scores = ((raw - mean) / deviation).clamp(-_CLIP, _CLIP)
        return scores if present is None else scores.where(present, 0.0)

    def weighted(self, scores: Tensor) -> Tensor:
        """What to add to rewards as the critics learn them. Can run compiled."""
        return self._weight["weight"] * scores

    def state_dict(self) -> dict[str, Any]:
        own = {"steps": self._steps, "moments": self._moments.state_dict()}
        return own | {"bonus": to_plain(self.bonus.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        self._moments.load_state_dict(state["moments"])
        self.bonus.load_state_dict(from_plain(state["bonus"]))


def _users_bonus(call: Call, setup: Setup) -> Bonus:
    bonus, name = invoke(call, setup=setup), f"algo.curiosity={call['_target_']}"
    if not all(hasattr(bonus, x) for x in ("__call__", "state_dict", "load_state_dict")):
        raise BadInput(
            f"{name} should be a class with the methods __call__(rollout), state_dict() and "
            "load_state_dict(state). If it keeps nothing between rounds, its state is {}."
        )
    try:
        to_plain(bonus.state_dict())
    except TypeError as error:
        raise BadInput(f"In the state_dict() of {name}, {error}.") from None
    return bonus
