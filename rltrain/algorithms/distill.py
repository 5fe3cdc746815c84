"""Distillation by DAgger (Ross et al., 2011): the student acts, and a teacher labels its steps."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar

import torch
from torch import Tensor

from rltrain.algorithms.interface import FOR_BOXES, AlgorithmOptions, Setup
from rltrain.algorithms.parts.augmentation import RandomShift
from rltrain.algorithms.parts.exploration import Sampling
from rltrain.algorithms.parts.imitation import (
    USUAL_CONTEXT,
    Imitation,
    ImitationOptions,
    imitating_head,
    samples_in,
)
from rltrain.algorithms.parts.teachers import make_teacher
from rltrain.config.options import Count, Positive
from rltrain.data.labelled_rounds import LabelledRounds
from rltrain.data.rollout import Rollout
from rltrain.envs.wrappers.teachers_view import students_view
from rltrain.errors import BadInput
from rltrain.maths.losses import weighted_mean
from rltrain.networks.memory import unroll
from rltrain.networks.model import Model
from rltrain.runtime.draws import Draws
from rltrain.runtime.memory import format_bytes, free_bytes
from rltrain.runtime.optimizer import Adam, flat_gradients
from rltrain.runtime.state import StateGroup
from rltrain.runtime.tensor_groups import Averages, Hyperparameters
from rltrain.spaces.nesting import boxes_in


class DistillOptions(ImitationOptions):
    """The keys that distillation adds. `configs/algo/distill.yaml` explains each."""

    fixed_keys = (*ImitationOptions.fixed_keys, "rollout_steps", "buffer_size", "squash")
    needs_teacher = True

    buffer_size: Count
    reuse: Positive
    squash: Annotated[bool, FOR_BOXES]


class Distill:
    """Keeps the latest rounds with the teacher's labels, and clones from all of them.

    The student samples its actions, with a deviation that follows its errors. With memory, a
    batch is windows of steps, and each starts from the memory that the student had there.
    """

    options_type: ClassVar[type[AlgorithmOptions]] = DistillOptions
    model_type: ClassVar[type[Model]] = Model

    def __init__(self, options: DistillOptions, setup: Setup) -> None:
        steps, envs = options.rollout_steps, setup.num_envs
        context = _context(options) if setup.network.memory else 1
        student = replace(setup, observations=students_view(setup.observations))
        architecture = student.architecture(options, imitating_head(setup.actions, options.squash))
        self.model = setup.start(self.model_type(architecture))
        actor = self.model.actor
        self.exploration = Sampling(actor.head, envs, setup.seeds)
        self.teacher = make_teacher(setup, steps, actor.head)
        self.labelled = _make_buffer(options, student, self.model, context)
        self.optimizer = Adam(actor.parameters(), options.optimizer)
        self.schedules = Hyperparameters(setup.device, lr=options.lr)
        self.metrics = Averages(setup.device)
        self.draws = Draws(setup.seeds.generator("updates"), setup.device)
        self._choices = self.draws.integers(options.batch_size // context)
        seen = student.observations.for_actor()
        self._shift = RandomShift(options.augment, seen, self.draws, len(self._choices))
        self._updates = math.ceil(options.reuse * steps * envs / options.batch_size)  # of a round
        self._notify = setup.notify
        self._may_fall_short = any(box.scale for box in boxes_in(setup.actions))
        self.state = StateGroup(
            model=self.model,
            teacher=self.teacher,
            labelled=self.labelled,
            optimizer=self.optimizer,
            generator=self.draws.generator,
            metrics=self.metrics,
        )
        self._run_learn = setup.compiler.add(self.learn)

    @property
    def doubt(self) -> str | None:
        """Why a resume may not have brought the teacher back exactly."""
        return self.teacher.doubt

    def update(self, rollout: Rollout, progress: float) -> None:
        """Have the round labelled, keep it, and learn from all that is kept."""
        self.schedules.advance(progress)
        self.take_in(rollout)
        for _ in range(self._updates):
            self.draws.redraw()
            self._run_learn()

    @torch.no_grad()
    def take_in(self, rollout: Rollout) -> None:
        actor, rollout = self.model.actor, rollout.patched()
        actor.normalizer.update(rollout.obs, rollout.present)
        actions = self.teacher.label(rollout, actor.head.to_env(rollout.sample.flatten(0, 1)))
        labels = samples_in(actor.head, actions).reshape(rollout.sample.shape)
        if self._may_fall_short:
            self._notice_out_of_reach(actor.head.to_env(labels.flatten(0, 1)), actions)
        carries = self._carries_before(rollout) if actor.body.memory else None
        self.labelled.add(rollout.obs, labels, rollout.episode_start, rollout.present, carries)

    def learn(self) -> None:
        """Update the student from one batch. Runs compiled."""
        actor, batch = self.model.actor, self.labelled.windows(self._choices)
        obs, body = self._shift(actor.normalizer(batch.obs)), actor.body
        if body.memory:
            features = body.recall(
                unroll([body.memory], [body.encode(obs)], batch.carry, batch.starts)
            )
        else:
            features = body(obs)
        imitation = Imitation(actor.head, actor.choose(features, obs), batch.labels)
        loss = weighted_mean(imitation.losses, batch.weights)
        (gradient,) = flat_gradients(loss, self.optimizer)
        norm = self.optimizer.step(gradient, self.schedules["lr"])
        imitation.fit_deviations(batch.weights)
        self.metrics.add(loss=loss, grad_norm=norm)

    def take_metrics(self) -> dict[str, float]:
        return self.metrics.take() | self.schedules.current

    def _notice_out_of_reach(self, nearest: Tensor, wanted: Tensor) -> None:
        if not torch.allclose(nearest, wanted, rtol=1e-3, atol=1e-3):
            self._may_fall_short = False
            self._notify(
                f"The teacher takes actions as large as {float(wanted.abs().max()):g}, which the "
                "student cannot reach. Raise env.action_scale, or set algo.squash=false."
            )

    def _carries_before(self, rollout: Rollout) -> Tensor:
        """The student's memory before each step of the round, `[T, N, size]`."""
        actor, starts, first = self.model.actor, rollout.episode_start, rollout.carry
        assert actor.body.memory
        assert first is not None
        obs = actor.normalizer({key: part.flatten(0, 1) for key, part in rollout.obs.items()})
        after = unroll([actor.body.memory], [actor.body.encode(obs)], first, starts)
        return torch.cat([first[None], after.unflatten(0, starts.shape)[:-1]])


def _context(options: DistillOptions) -> int:
    steps, size = options.rollout_steps, options.batch_size
    context = options.context_length or min(USUAL_CONTEXT, steps, size)
    if context > steps or size % context:
        raise BadInput(
            f"A context of {context} steps has to fit in algo.rollout_steps={steps}, and to divide "
            f"algo.batch_size={size}. Change one of them, or algo.context_length."
        )
    return context


def _make_buffer(
    options: DistillOptions, setup: Setup, model: Model, context: int
) -> LabelledRounds:
    """It holds whole rounds."""
    steps, envs, actor = options.rollout_steps, setup.num_envs, model.actor
    rounds = math.ceil(options.buffer_size / (steps * envs // setup.rows_per_step))
    layouts = setup.observations.for_actor().layouts()
    row = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values())
    needed = rounds * steps * envs * (row + 4 * actor.body.carry_size // context)
    if needed > (free := free_bytes(setup.device)):
        raise BadInput(
            f"algo.buffer_size={options.buffer_size:_} steps need {format_bytes(needed)}, but "
            f"{setup.device} has {format_bytes(free)} free. Lower it."
        )
    shapes = layouts, actor.head.layout, actor.body.carry_size
    return LabelledRounds(rounds, steps, envs, context, *shapes, setup.device)
