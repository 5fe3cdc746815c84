"""`algo.curiosity`: a bonus for what is new, which the policy learns from and no score counts."""

from typing import Any, Protocol

import torch
from torch import Tensor

from rltrain.algorithms.interface import CuriositySetting, CuriosityWeight, Setup
from rltrain.algorithms.parts.novelty import NovelD
from rltrain.config.options import parse
from rltrain.data.rollout import Rollout
from rltrain.envs.spec import Call
from rltrain.envs.user_code import invoke
from rltrain.errors import BadInput, RunFailure
from rltrain.maths.schedules import Schedule
from rltrain.networks.normalizers import RunningMoments
from rltrain.runtime import ranks
from rltrain.runtime.state import Stateful, from_plain, to_plain
from rltrain.runtime.tensor_groups import Hyperparameters

_USUAL_WEIGHT = Schedule(start=0.03, end=0.0)
_REMEMBERED_STEPS = 10_000  # by the bonus's mean and deviation, since it drifts as a run goes on
_CLIP = 5.0  # deviations
_DENSE = 0.5  # the share of steps with a positive reward at which `true` pays no bonus
_STEPS_BETWEEN_LOOKS = 1_000  # at that share, since reading it stalls a GPU
_FADED = (
    "Most steps earn a positive reward, so algo.curiosity=true adds no bonus while that lasts: "
    "it would drown them. To keep the bonus, give its weight, as in algo.curiosity=0.03."
)


class Bonus(Stateful, Protocol):
    """What `algo.curiosity._target_` names. Its constructor gets `setup`, if it takes that."""

    def __call__(self, rollout: Rollout) -> Tensor:
        """How new each step of the round is, `[T, N]`, in any unit. It sees each round once."""


class Curiosity:
    """Standardises a `Bonus`, and knows its weight.

    With a mean of 0 it pays nothing for staying alive, which would keep a policy from its goal.
    With `true`, it also fades as rewards get dense. Only positive ones count: an env that charges
    for every action may still hide its goal.
    """

    def __init__(self, setting: CuriositySetting, setup: Setup, rollout_steps: int) -> None:
        call = None
        if isinstance(setting, dict):
            call = dict(setting)
            weighing = {"weight": call.pop("weight", _USUAL_WEIGHT)}
            setting = parse(CuriosityWeight, weighing, "algo.curiosity")
        weight = setting.weight if isinstance(setting, CuriosityWeight) else setting
        weight = _USUAL_WEIGHT if weight is True else weight
        self.bonus: Bonus = _UsersBonus(call, setup) if call else NovelD(setup, rollout_steps)
        self._round_steps = setup.steps_in(rollout_steps * setup.num_envs)
        self._steps, self._total_steps = 0, setup.steps
        self._weight = Hyperparameters(setup.device, weight=weight)
        self._ema_rate = min(self._round_steps / _REMEMBERED_STEPS, 1.0)
        self._moments = setup.place(RunningMoments([], ema_rate=self._ema_rate))
        self._fades, self._notify = setting is True, setup.notify
        # Mean counts of a round's rewarded steps and of all its steps, which vary with absent rows.
        self._counts = torch.zeros(2, device=setup.device)

    def score(self, rollout: Rollout) -> Tensor:
        """Take in a round, and return each step's bonus in deviations. It is 0 in absent rows."""
        self._weight.advance(self._steps / self._total_steps)
        self._steps += self._round_steps
        moments, present = self._moments, rollout.present
        if self._fades:
            self._count_rewards(rollout)
        with torch.enable_grad():  # a bonus may learn
            raw = self.bonus(rollout.patched())
        moments.update(raw, None, present)
        # A bonus that never varies leaves only rounding, which must not be scaled up.
        mean, variance = moments.mean.float(), moments.variance.float()
        deviation = (variance + (1e-3 * mean).square() + 1e-30).sqrt()
        scores = ((raw - mean) / deviation).clamp(-_CLIP, _CLIP)
        return scores if present is None else scores.where(present, 0.0)

    def weighted(self, scores: Tensor) -> Tensor:
        """What to add to rewards as the critics learn them. Can run compiled."""
        return self._weight["weight"] * self._unfaded() * scores

    def _unfaded(self) -> Tensor:
        share = self._counts[0] / self._counts[1].clamp(min=1e-30)
        return (1 - share / _DENSE).clamp(min=0)

    def _count_rewards(self, rollout: Rollout) -> None:
        is_rewarded, present = rollout.reward > 0, rollout.present
        present = torch.ones_like(is_rewarded) if present is None else present
        counts = torch.stack([is_rewarded & present, present]).sum((1, 2)).float()
        self._counts.lerp_(ranks.total(counts), self._ema_rate)
        if self._steps % _STEPS_BETWEEN_LOOKS < self._round_steps and not self._unfaded():
            self._notify(_FADED)

    def state_dict(self) -> dict[str, Any]:
        own = {"steps": self._steps, "moments": self._moments.state_dict()}
        own |= {"rewarded": self._counts.tolist() if self._fades else None}
        return own | {"bonus": self.bonus.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps, self._fades = state["steps"], state["rewarded"] is not None
        self._counts.copy_(torch.tensor(state["rewarded"] or [0.0, 0.0]))
        self._moments.load_state_dict(state["moments"])
        self.bonus.load_state_dict(state["bonus"])


def make_curiosity(setting: CuriositySetting, setup: Setup, rollout_steps: int) -> Curiosity | None:
    return Curiosity(setting, setup, rollout_steps) if setting else None


class _UsersBonus:
    """Checks what the user's class is, and what it gives."""

    def __init__(self, call: Call, setup: Setup) -> None:
        self._own, self._name = invoke(call, setup=setup), f"algo.curiosity={call['_target_']}"
        if not all(hasattr(self._own, x) for x in ("__call__", "state_dict", "load_state_dict")):
            raise BadInput(
                f"{self._name} should be a class with the methods __call__(rollout), state_dict() "
                "and load_state_dict(state). If it keeps nothing between rounds, its state is {}."
            )
        try:
            self.state_dict()
        except TypeError as error:
            raise BadInput(f"In the state_dict() of {self._name}, {error}.") from None

    def __call__(self, rollout: Rollout) -> Tensor:
        given, shape = self._own(rollout), tuple(rollout.reward.shape)
        found = tuple(given.shape) if hasattr(given, "shape") else type(given).__name__
        if found != shape:
            raise RunFailure(f"{self._name} should give an array of shape {shape}, not {found}.")
        bonus = torch.as_tensor(given).detach().to(rollout.reward)
        if not bonus.isfinite().all():
            raise RunFailure(f"{self._name} gave NaN or infinity.")
        return bonus

    def state_dict(self) -> dict[str, Any]:
        return {"own": to_plain(self._own.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._own.load_state_dict(from_plain(state["own"]))
