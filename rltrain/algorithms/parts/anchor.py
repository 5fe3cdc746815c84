"""Keeps an actor near a slow copy of itself, so that young critics cannot undo what it knows."""

import torch
from torch import Tensor

from rltrain.algorithms.interface import Setup
from rltrain.config.options import Options, Positive, Share
from rltrain.data.batch import Batch
from rltrain.errors import BadInput
from rltrain.maths.distributions import Categorical, Distribution
from rltrain.networks.actor import Actor
from rltrain.networks.heads import BoxHead
from rltrain.runtime.optimizer import Adam, Target
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters


class AnchoringOptions(Options):
    """The `algo.anchoring` section."""

    slack: Positive
    rate: Share


class Anchor(StateGroup):
    """A copy of the actor as it started, which pulls on the actor and slowly follows it.

    The pull is sized by the force of the actor's own loss, so the two balance at a distance of
    about `slack`, whatever the scale of the rewards. The critics' errors come and go and leave
    the anchor where it is, but a lasting gain drags it along.
    """

    def __init__(
        self, actor: Actor, optimizer: Adam, options: AnchoringOptions, setup: Setup
    ) -> None:
        if actor.shared.encoders:
            raise BadInput(
                "An anchor cannot hold an actor whose encoder the critics train. Use "
                "algo.anchor=false or network.shared=false."
            )
        self._copy = Target(actor, optimizer)
        self._constants = Hyperparameters(setup.device, slack=options.slack, rate=options.rate)
        self._metrics = Averages(setup.device, ["anchor_distance"])
        super().__init__(copy=self._copy, metrics=self._metrics)

    def pull(self, batch: Batch, losses: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """Each row's loss for its distance from the anchor, which also takes a step. Runs compiled.

        The actor has drawn `action` with `noise`, and has the `losses` for it.
        """
        (force,) = torch.autograd.grad(losses.sum(), action, retain_graph=True)
        with torch.no_grad():
            self._copy.follow(self._constants["rate"])
            anchored = self._copy.module.distribution(batch.obs)
            if isinstance(anchored, Categorical):  # what all choices share moves none of them
                force = force - force.mean(-1, keepdim=True)
            stiffness = batch.mean(force.square().mean(-1)).sqrt() / self._constants["slack"]
            home = self._action(anchored, noise)
        squares = (action - home).square()
        self._metrics.add(anchor_distance=batch.mean(squares.detach().mean(-1)).sqrt())
        return stiffness * squares.sum(-1) / 2

    def take_metrics(self) -> dict[str, float]:
        return self._metrics.take()

    def _action(self, distribution: Distribution, noise: Tensor) -> Tensor:
        """As critics take it: in the range [-1, 1], or as the chance of each choice."""
        if isinstance(distribution, Categorical):
            return distribution.log_probs.exp()
        head = self._copy.module.head
        assert isinstance(head, BoxHead)
        return head.to_unit(distribution.sample(noise))
