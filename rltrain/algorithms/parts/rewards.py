"""From the env's rewards, or costs, to those that an algorithm learns from."""

from torch import Tensor, nn

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.data.rollout import Rollout
from rltrain.networks.model import Model
from rltrain.networks.normalizers import RewardNormalizer

_SUPPORT_IN_USE = 0.8  # the rest is room for returns not yet seen, and for an entropy bonus


class Rewards(nn.Module):
    """Normalises and scales rewards, and keeps the `unit` of the model's reward scale true."""

    def __init__(self, options: AlgorithmOptions, setup: Setup, model: Model) -> None:
        super().__init__()
        support, tasks = model.support(), setup.observations.tasks()
        self.normalizes = options.normalize_reward
        if options.normalize_reward == "auto":
            self.normalizes = tasks > 1 or support is not None
            # The env's rewards say nothing about the size of those for new goals.
            self.normalizes &= not getattr(options, "hindsight", False)
        largest = support and _SUPPORT_IN_USE * support / options.reward_scale
        self.normalizer = setup.place(
            RewardNormalizer(
                model.reward_scale, setup.num_envs, options.gamma, options.reward_clip, largest
            )
        )
        self._unit = model.reward_scale.unit
        self._scale = self._unit.new_full((), options.reward_scale)
        self._unit.copy_((model.reward_scale.divisor if self.normalizes else 1) / self._scale)

    def update(self, rollout: Rollout) -> None:
        """Count the rewards in a round's present rows."""
        if self.normalizes:
            self.normalizer.update(rollout, rollout.reward)
            self._unit.copy_(self.normalizer.scale.divisor / self._scale)

    def forward(self, rewards: Tensor, tasks: Tensor | None) -> Tensor:
        """The env's rewards as the critics learn them. `tasks` is None where there is one."""
        return self._scale * (self.normalizer(rewards, tasks) if self.normalizes else rewards)
