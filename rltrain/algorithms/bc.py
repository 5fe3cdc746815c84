"""Behaviour cloning: the policy learns to take the recorded actions."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.augmentation import RandomShift
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.algorithms.parts.imitation import (
    USUAL_CONTEXT,
    Imitation,
    ImitationOptions,
    imitating_head,
)
from rltrain.algorithms.parts.recorded import open_steps
from rltrain.config.options import Fraction
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.maths.losses import weighted_mean
from rltrain.networks.actor import Obs
from rltrain.networks.memory import unroll
from rltrain.networks.model import Model
from rltrain.runtime.draws import Draws
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters

_HELD_OUT_BATCHES = 16  # at most, for each logged loss


class BCOptions(ImitationOptions):
    fixed_keys = (*ImitationOptions.fixed_keys, "held_out", "batch_size")
    offline = True

    held_out: Fraction


class BC:
    """Each row of a batch is a random step. With memory, a batch is windows of steps instead.

    A window's *lane* starts at a random episode's first step, and goes on through that episode in
    the next updates. So the memory that a window starts from is the one that acting would have.
    """

    options_type: ClassVar[type[AlgorithmOptions]] = BCOptions
    model_type: ClassVar[type[Model]] = Model

    def __init__(self, options: BCOptions, setup: Setup) -> None:
        network, size = setup.network, options.batch_size
        self._context = options.context_length or min(USUAL_CONTEXT, size)
        self._context = self._context if network.memory else 1
        if size % self._context:
            raise BadInput(f"algo.batch_size should be a multiple of the context, {self._context}.")
        architecture = setup.architecture(options, imitating_head(setup.actions))
        self.model = setup.start(self.model_type(architecture))
        actor, lanes = self.model.actor, size // self._context
        self.exploration = Sampling(actor.head, setup.num_envs, setup.seeds)
        self.steps = open_steps(options, setup, self.model, setup.device)
        self._starts, self._held_out = self._split(options.held_out, setup)
        self.optimizer = Adam(actor.parameters(), options.optimizer)
        self.schedules = Hyperparameters(setup.device, lr=options.lr)
        self.metrics = Averages(setup.device)
        self.draws = Draws(setup.seeds.generator("updates"), setup.device)
        self._choices = self.draws.integers(lanes)
        self._shift = RandomShift(options.augment, setup.observations, self.draws, lanes)
        self.lanes = nn.Module()
        self._next = torch.full([lanes], -1, device=setup.device)  # each lane's step, if it goes on
        self._carry = torch.zeros(lanes, actor.body.carry_size, device=setup.device)
        self.lanes.register_buffer("next", self._next)
        self.lanes.register_buffer("carry", self._carry)
        self.state = StateGroup(
            steps=self.steps,
            model=self.model,
            optimizer=self.optimizer,
            generator=self.draws.generator,
            lanes=self.lanes,
            metrics=self.metrics,
        )
        self._run_learn = setup.compiler.add(self.learn)

    def update(self, rollout: Rollout, progress: float) -> None:
        """Run one update for each step of an offline round."""
        self.schedules.advance(progress)
        for _ in range(len(rollout.reward)):
            self.draws.redraw()
            self._run_learn()

    def learn(self) -> None:
        """Update the policy from one batch. Runs compiled."""
        goes_on = self._next >= 0
        first = torch.where(goes_on, self._next, self._starts[self._choices % len(self._starts)])
        imitation, counts, carry = self._imitate(first, self._carry * goes_on[:, None], self._shift)
        loss = weighted_mean(imitation.losses, counts)
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        imitation.fit_deviations(counts)
        self.metrics.add(loss=loss, grad_norm=norm)
        if self.model.actor.body.memory:
            self._next.copy_(self._after(first))
            self._carry.copy_(carry.detach())

    def take_metrics(self) -> dict[str, float]:
        """The metrics since the last call, the rate, and the loss on the held-out episodes."""
        held_out = {"held_out_loss": self._held_out_loss()} if len(self._held_out) else {}
        return self.metrics.take() | held_out | self.schedules.current

    def _imitate(
        self, first: Tensor, carry: Tensor, vary: Callable[[Obs], Obs] = dict
    ) -> tuple[Imitation, Tensor, Tensor]:
        """Read the windows from the steps `first`. Also gives which rows count, and the carry."""
        actor, left = self.model.actor, self.steps.left[first]
        later = torch.arange(self._context, device=first.device)[:, None]
        rows = (first + later.minimum(left - 1)).flatten()  # padded with the episode's last step
        obs = vary(actor.normalizer(self.steps.observe(rows)))
        if actor.body.memory:
            no_starts = torch.zeros_like(later < left)
            carries = unroll([actor.body.memory], [actor.body.encode(obs)], carry, no_starts)
            features, carry = actor.body.recall(carries), carries[-len(first) :]
        else:
            features = actor.body(obs)
        distribution = actor.choose(features, obs)
        imitation = Imitation(actor.head, distribution, self.steps.samples[rows])
        return imitation, (later < left).flatten().float(), carry

    def _after(self, first: Tensor) -> Tensor:
        """Where the next windows start, or -1 where the episode has ended."""
        return torch.where(self.steps.left[first] > self._context, first + self._context, -1)

    def _split(self, share: float, setup: Setup) -> tuple[Tensor, Tensor]:
        """The steps at which lanes may start, for learning and for the held-out loss.

        Whole episodes are held out, and the same ones for every seed.
        """
        assert setup.data
        generator, episodes = np.random.default_rng(0), len(setup.data.lengths)
        held = generator.permutation(episodes) < int(share * episodes)
        if share and not held.any():
            setup.notify(f"{episodes} episodes are too few to hold out a share of {share:g}.")
        is_held = held[setup.data.episode_of_steps()]
        may_start = self.steps.age.numpy(force=True) == 0 if setup.network.memory else True
        learned, kept = (np.flatnonzero(rows & may_start) for rows in (~is_held, is_held))
        kept = generator.permutation(kept)
        return torch.from_numpy(learned).to(setup.device), torch.from_numpy(kept).to(setup.device)

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        total, count, lanes = 0.0, 0.0, len(self._next)
        has_memory = self.model.actor.body.memory is not None
        most = lanes if has_memory else _HELD_OUT_BATCHES * lanes
        for first in self._held_out[:most].split(lanes):
            carry = torch.zeros_like(self._carry[: len(first)])
            while len(first):
                imitation, counts, carry = self._imitate(first, carry)
                total += float(imitation.losses @ counts)
                count += float(counts.sum())
                goes_on = (self._after(first) >= 0) & has_memory
                first, carry = self._after(first)[goes_on], carry[goes_on]
        return total / count
