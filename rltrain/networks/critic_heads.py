"""What a critic's outputs mean. A head turns them into values, and owns their target and loss.

`outputs` are `[members, B, size]`. The layer that gives them belongs to the critic.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rltrain.errors import BadInput
from rltrain.maths.ensembles import project, quantile_loss, without_top
from rltrain.maths.losses import cross_entropy

Error = Callable[[Tensor, Tensor], Tensor]  # `squared_error` or `huber_error`


class CriticHead(nn.Module, ABC):
    """How `size` outputs stand for the return of one action."""

    size: int
    support: float | None = None  # the largest value that it can give, if there is one
    averages_targets = False  # the mean of several targets is the target of their mixture

    @abstractmethod
    def values(self, outputs: Tensor) -> Tensor:
        """The expected returns, from `[..., size]` to `[...]`."""

    @abstractmethod
    def target(
        self, outputs: Tensor, weights: Tensor | None, reward: Tensor, discount: Tensor
    ) -> Tensor:
        """What to learn, `[members or 1, B, any]`, given the `outputs` for the next step.

        `weights`, `[members, B]`, mix the members into one. With None, each has its own target.
        """

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor, error: Error) -> Tensor:
        """Each member's loss on each row, `[members, B]`. `error` is the configured distance."""

    def metrics(self, target: Tensor) -> dict[str, Tensor]:
        """Numbers to log about a target."""
        return {}


class ScalarHead(CriticHead):
    """One output, which is the value."""

    size = 1
    averages_targets = True

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def target(
        self, outputs: Tensor, weights: Tensor | None, reward: Tensor, discount: Tensor
    ) -> Tensor:
        return reward[:, None] + discount[:, None] * _mixed(outputs, weights)

    def loss(self, outputs: Tensor, target: Tensor, error: Error) -> Tensor:
        return error(outputs, target).squeeze(-1)


class CategoricalHead(CriticHead):
    """The logits of `size` evenly spaced values within ±`support` (Bellemare et al., 2017)."""

    atoms: Tensor
    averages_targets = True

    def __init__(self, size: int, support: float) -> None:
        super().__init__()
        self.size, self.support = size, support
        self.register_buffer("atoms", torch.linspace(-support, support, size), persistent=False)

    def values(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self.atoms).sum(-1)

    def target(
        self, outputs: Tensor, weights: Tensor | None, reward: Tensor, discount: Tensor
    ) -> Tensor:
        """The distribution of `reward + discount * value`, as probabilities of the atoms."""
        moved = reward[:, None] + discount[:, None] * self.atoms
        return project(_mixed(outputs.softmax(-1), weights), moved, self.atoms[-1])

    def loss(self, outputs: Tensor, target: Tensor, error: Error) -> Tensor:
        """The cross-entropy, which needs no `error`."""
        return cross_entropy(outputs, target)

    def metrics(self, target: Tensor) -> dict[str, Tensor]:
        """The share of the target that lies on the two outermost atoms."""
        return {"edge_mass": (target[..., 0] + target[..., -1]).mean()}


class QuantileHead(CriticHead):
    """`size` quantiles of the return (Dabney et al., 2018).

    Its target lacks the top `dropped / size` of its mass, as in TQC (Kuznetsov et al., 2020).
    """

    def __init__(self, size: int, dropped: int = 0) -> None:
        super().__init__()
        self.size, self._dropped = size, dropped

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def target(
        self, outputs: Tensor, weights: Tensor | None, reward: Tensor, discount: Tensor
    ) -> Tensor:
        """Samples of `reward + discount * value`, and then their masses. `weights` pool them."""
        masses = torch.full_like(outputs, 1 / self.size)
        if weights is not None:
            outputs, masses = (
                members.transpose(0, 1).flatten(1)[None]
                for members in (outputs, weights[..., None] * masses)
            )
        if self._dropped:
            masses = without_top(outputs, masses, self._dropped / self.size)
        return torch.cat([reward[:, None] + discount[:, None] * outputs, masses], -1)

    def loss(self, outputs: Tensor, target: Tensor, error: Error) -> Tensor:
        """The quantile Huber loss, which needs no `error`."""
        return quantile_loss(outputs, *target.chunk(2, -1))


def make_critic_head(
    atoms: int | None, support: float, quantiles: int | None, dropped: int = 0
) -> CriticHead:
    """The head that the config's keys of these names ask for."""
    if atoms and quantiles:
        raise BadInput("Values are learned as atoms or as quantiles. Set one of the two to null.")
    if quantiles and dropped >= quantiles:
        raise BadInput(f"algo.critic.dropped should be below the quantiles, {quantiles}.")
    if quantiles:
        return QuantileHead(quantiles, dropped)
    return CategoricalHead(atoms, support) if atoms else ScalarHead()


def _mixed(members: Tensor, weights: Tensor | None) -> Tensor:
    return members if weights is None else (weights[..., None] * members).sum(0, keepdim=True)
