"""How a policy's head stands to recorded actions: their samples, and the loss for missing them."""

import math
from collections.abc import Iterator
from typing import Annotated, cast

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.interface import AlgorithmOptions, Augment
from rltrain.config.options import Count, Positive, Share, Switch, Unused
from rltrain.errors import BadInput
from rltrain.maths.distributions import Distribution, SideBySide
from rltrain.maths.losses import squared_error
from rltrain.maths.schedules import Scheduled
from rltrain.networks.heads import Bounds, BoxHead, Head, HeadOptions, NestedHead, is_bounded_box
from rltrain.runtime import ranks
from rltrain.spaces.actions import Actions, BoxActions
from rltrain.spaces.nesting import boxes_in, leaves_of

_EDGE = 1 - 1e-6  # tanh never reaches 1
_LEAST_STD = 0.1  # less would leave a later online run nothing to explore with
_STD_RATE = 0.02  # how far each update moves the deviation toward the batch's error
_FOR_REWARDS = Unused("imitation reads no rewards")
USUAL_CONTEXT = 16


class ImitationOptions(AlgorithmOptions):
    """The keys that cloning and distillation share."""

    fixed_keys = (*AlgorithmOptions.fixed_keys, "context_length")
    handles_memory = True

    gamma: Annotated[Share, _FOR_REWARDS]
    critic_lr: Annotated[Scheduled | None, _FOR_REWARDS]
    normalize_reward: Annotated[Switch, _FOR_REWARDS]
    reward_clip: Annotated[Positive | None, _FOR_REWARDS]
    reward_scale: Annotated[Positive, _FOR_REWARDS]
    context_length: Count | None
    augment: Augment


def imitating_head(actions: Actions, squash: bool = True) -> HeadOptions:
    """The head for learning from data. It is squashed where it can be, as SAC's and TD3's are."""
    boxes = boxes_in(actions)
    if not boxes:
        return HeadOptions(kind="categorical")
    is_squashed = squash and all(map(is_bounded_box, boxes))
    return HeadOptions(kind="squashed_gaussian" if is_squashed else "gaussian")


def samples_of(recorded: np.ndarray, actions: Actions, head: HeadOptions) -> Tensor:
    """The samples from which such a head would make the `recorded` flat env actions."""
    columns = []
    for leaf in leaves_of(actions):
        own = torch.from_numpy(recorded[:, leaf.columns])
        if isinstance(leaf.actions, BoxActions):
            unit = Bounds(leaf.actions).inverse(own)
            if leaf.actions.scale and head.kind != "gaussian" and unit.abs().max() > 2 - _EDGE:
                raise BadInput(
                    f"The data has actions as large as {own.abs().max():g}, which this policy "
                    f"cannot reach with env.action_scale={leaf.actions.scale:g}. Raise that."
                )
            is_squashed = head.kind == "squashed_gaussian"
            columns.append(unit.clamp(-_EDGE, _EDGE).atanh() if is_squashed else unit)
        else:
            columns.append((own - torch.tensor(leaf.actions.start)).long())
    if actions.kind == "discrete":
        return columns[0][:, 0]
    return torch.cat(columns, 1)


def samples_in(head: Head, actions: Tensor) -> Tensor:
    """The samples from which `head` comes nearest to these flat env actions, on their device."""
    if isinstance(head, NestedHead):
        parts = cast(list[Head], list(head.parts))
        columns = actions.split([math.prod(part.layout[0]) for part in parts], 1)
        return torch.cat(list(map(samples_in, parts, columns)), 1)
    if not isinstance(head, BoxHead):
        return actions - head.to_env(torch.zeros_like(actions))
    unit = head.bounds.inverse(actions)
    return unit.clamp(-_EDGE, _EDGE).atanh() if head.samples_entropy else unit  # if it squashes


class Imitation:
    """A policy's distribution beside a batch of recorded samples. All of it can run compiled.

    A discrete action's loss is its negative log-probability. A continuous one's is the squared
    distance from the policy's likeliest action, in the policy's range [-1, 1].
    """

    def __init__(self, head: Head, distribution: Distribution, samples: Tensor) -> None:
        self.losses = samples.new_zeros(len(samples), dtype=torch.float32)  # for each row
        self._errors: list[tuple[BoxHead, Tensor]] = []
        for own, part, taken in _parts(head, distribution, samples):
            if isinstance(own, BoxHead):
                likeliest = own.to_unit(part.sample(torch.zeros_like(taken)))
                self._errors.append((own, squared_error(likeliest, own.to_unit(taken))))
                self.losses = self.losses + self._errors[-1][1].sum(-1)
            else:
                self.losses = self.losses - part.log_prob(taken)

    @torch.no_grad()
    def fit_deviations(self, weights: Tensor) -> None:
        """Move each Gaussian's deviation toward its errors, averaged by the rows' `weights`."""
        for head, errors in self._errors:
            variance = ranks.mean((weights[:, None] * errors).sum(0) / weights.sum().clamp(1e-30))
            head.log_std.lerp_(0.5 * variance.clamp(min=_LEAST_STD**2).log(), _STD_RATE)


def _parts(
    head: Head, distribution: Distribution, samples: Tensor
) -> Iterator[tuple[Head, Distribution, Tensor]]:
    if not isinstance(head, NestedHead):
        yield head, distribution, samples
        return
    assert isinstance(distribution, SideBySide)
    columns = samples.split(list(distribution.sample_sizes), 1)
    for module, part, taken in zip(head.parts, distribution.parts, columns, strict=True):
        own = cast(Head, module)
        yield from _parts(own, part, taken if own.layout[0] else taken[:, 0])
