"""A replay that the run's own rounds fill, as a source of batches."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch

from rltrain.algorithms.interface import BatchSource, OffPolicyOptions, Setup
from rltrain.algorithms.parts.batches import Batches, storage_device
from rltrain.algorithms.parts.curiosity import make_curiosity
from rltrain.algorithms.parts.goals import Goals
from rltrain.algorithms.parts.storing import CompiledStoring
from rltrain.compile.compiler import Compiler
from rltrain.compile.tape import later
from rltrain.data import prioritized
from rltrain.data.batch import Batch
from rltrain.data.hindsight import EPISODE, EpisodeIndex
from rltrain.data.replay import Column, Replay, slots_for
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import Sampler, SamplerSetup, Sequences, Uniform
from rltrain.envs.user_code import find_target, invoke
from rltrain.errors import BadInput
from rltrain.networks.model import Model
from rltrain.runtime import ranks
from rltrain.runtime.draws import Draws
from rltrain.runtime.memory import format_bytes, free_bytes
from rltrain.spaces.observations import ACHIEVED_GOAL, DESIRED_GOAL

COST = "@cost"  # the column of a run with a cost limit
_BONUS = "@bonus"  # and of one with curiosity
_USUAL_CONTEXT = 16
_MOST_OF_A_GPU = 0.7  # the update needs the rest


class Experience(Batches):
    """Stores each round in a replay, and takes batches from it as the `algo` keys say.

    A sampler chooses steps. A *stage* then reworks its batch, for hindsight or for memory.
    """

    def __init__(
        self,
        options: OffPolicyOptions,
        setup: Setup,
        model: Model,
        columns: Mapping[str, Column] | None = None,
    ) -> None:
        """`columns` are further ones to store, beside any that the sampler asks for."""
        if options.warmup_steps >= setup.steps:
            setup.notify("algo.warmup_steps covers all of steps, so the run will learn nothing.")
        if options.prioritized and options.sampler:
            raise BadInput("algo.prioritized is a sampler itself. Leave it or algo.sampler out.")
        self._setup = setup
        self._context = _context_length(options) if setup.network.memory else 1
        self._goals = Goals(options, setup) if options.hindsight else None
        self.curiosity = make_curiosity(options.curiosity, setup, options.rollout_steps)
        self._stages: list[Callable[[Batch], Batch]] = []
        columns = {**self._own_columns(options), **(columns or {})}
        self.replay, device = _make_replay(options, setup, model, columns)
        parts = {"replay": self.replay, "episodes": self._goals, "curiosity": self.curiosity}
        super().__init__(options, setup, model, self._make_sampler, device, **parts)

        self._is_empty = setup.absent_rows  # otherwise the first round fills it
        self._stored = getattr(self.sampler, "stored", None)
        self._add: Callable[[Rollout], None] = self._add_eagerly
        if setup.device.type == "cpu" and device == setup.device and ranks.count() == 1:
            observe = self.observe if options.normalize_obs or self.rewards.normalizes else None
            self._add = CompiledStoring(self.replay, observe, options.rollout_steps, setup)
        self._run_store: Callable[[Rollout], None] = self._store
        # With ranks the normalisers talk to each other, and a column's `read` is free Python.
        if ranks.count() == 1 and not columns:
            self._run_store = setup.compiler.capture_graph(self._store, device)

    def add(self, rollout: Rollout) -> Iterator[int]:
        """Store a round. Then yield the number of each update that is due, with fresh draws."""
        self._run_store(rollout)
        if self._stored:
            later(self._stored, rollout, self.steps / self._setup.steps)
        if self._is_empty:  # on any rank, since all of them have to update together
            self._is_empty = bool(ranks.total((self.replay.newest < 0).all().int()))
        if self._is_empty:
            self.steps += self._steps_in(rollout.reward.numel())
        else:
            yield from super().add(rollout)

    def batch(self) -> Batch:
        """Any bonus is as it was when its step was taken, but has today's weight."""
        batch = super().batch()
        if self.curiosity is None:
            return batch
        return replace(batch, reward=batch.reward + self.curiosity.weighted(batch.columns[_BONUS]))

    def _store(self, rollout: Rollout) -> None:
        self._add(rollout)
        if self._options.hindsight:  # the env's own goal may never vary, but its batches' do
            later(self._normalizer.cover, DESIRED_GOAL, ACHIEVED_GOAL)

    def _add_eagerly(self, rollout: Rollout) -> None:
        self.replay.add(rollout)
        self.observe(rollout)

    def _sample(self) -> Batch:
        batch = self.sampler.sample()
        for stage in self._stages:
            batch = stage(batch)
        return batch

    def _own_columns(self, options: OffPolicyOptions) -> dict[str, Column]:
        asked = getattr(find_target(options.sampler), "columns", {}) if options.sampler else {}
        columns = dict(asked)
        if options.limit():
            columns[COST] = Column(([], torch.float32), lambda rollout: rollout.cost, True)
        if self._goals:
            columns[EPISODE] = self._goals.column
        if self.curiosity:
            columns[_BONUS] = Column(([], torch.float32), self.curiosity.score, True)
        return columns

    def _make_sampler(self, draws: Draws) -> Sampler:
        """Make the sampler, and then the stages."""
        options, size = self._options, self._options.batch_size // self._context
        gamma = torch.tensor(options.gamma, device=self._device)
        setup = SamplerSetup(self.replay, draws, size, gamma, options.n_step)
        sampler = _named_sampler(options, setup, self._setup.compiler)
        if self._goals:
            self._stages.append(self._goals.stage(setup))
        if self._setup.network.memory:
            self._stages.append(Sequences(setup, self._context, options.burn_in))
        if self._stages and options.sampler and sampler.sample().places is None:
            raise BadInput("Hindsight and memory need algo.sampler to give its batch's places.")
        return sampler


def open_source(options: OffPolicyOptions, setup: Setup, model: Model) -> BatchSource:
    """The run's source of batches: `setup.source`, or else an `Experience`."""
    source = (setup.source or Experience)(options, setup, model)
    asked = {
        "algo.prioritized": options.prioritized,
        "algo.hindsight": options.hindsight,
        "algo.curiosity": options.curiosity,
        "algo.cost_limit": options.limit(),
        "a network with memory": setup.network.memory,
    }
    if not isinstance(getattr(source, "online", source), Experience) and any(asked.values()):
        name = next(name for name, is_asked in asked.items() if is_asked)
        raise BadInput(
            f"{name} works only on the run's own replay, but this run learns from other data. "
            "Leave it out."
        )
    return source


def _named_sampler(options: OffPolicyOptions, setup: SamplerSetup, compiler: Compiler) -> Sampler:
    if options.prioritized:
        return prioritized.Prioritized(setup, options.priorities, options.rollout_steps, compiler)
    if options.sampler is None:
        return Uniform(setup)
    sampler = invoke(options.sampler, setup)
    if not callable(getattr(sampler, "sample", None)):
        raise BadInput(
            f"algo.sampler={options.sampler['_target_']} gave a {type(sampler).__name__}. "
            "It should give an object whose method sample() returns a Batch."
        )
    return sampler


def _context_length(options: OffPolicyOptions) -> int:
    size, asked = options.batch_size, options.context_length
    usual = max(length for length in range(1, _USUAL_CONTEXT + 1) if size % length == 0)
    if asked and size % asked:
        raise BadInput(
            f"algo.batch_size={size} counts steps, and should be a multiple of "
            f"algo.context_length={asked}. Use algo.batch_size={math.ceil(size / asked) * asked}."
        )
    return asked or usual


def _make_replay(
    options: OffPolicyOptions, setup: Setup, model: Model, columns: Mapping[str, Column]
) -> tuple[Replay, torch.device]:
    """It gets only the slots that the run's `steps` can reach."""
    parts, envs = setup.observations.parts, setup.num_envs
    stacked = [key for key, part in parts.items() if part.stack]
    shape = envs, setup.observations.layouts(), model.actor.head.layout, stacked
    size = math.ceil(options.buffer_size / ranks.count())
    beside = prioritized.BYTES_PER_SLOT * options.prioritized
    beside += EpisodeIndex.BYTES_PER_SLOT * options.hindsight

    def bytes_for(slots: int) -> int:
        own = min(size, slots * envs)
        return Replay.bytes_needed(own, *shape, columns) + math.ceil(own * beside)

    rounds = math.ceil(setup.steps / setup.steps_in(options.rollout_steps * envs))
    steps = rounds * options.rollout_steps  # of each env
    most = slots_for(steps, frames=max(part.stack for part in parts.values()) or 1)
    device = _replay_device(bytes_for(steps), bytes_for(most), options, setup)
    return Replay(size, *shape, device, columns, setup.absent_rows, steps), device


def _replay_device(usual: int, most: int, options: OffPolicyOptions, setup: Setup) -> torch.device:
    """The run fills `usual` bytes, and with short episodes up to `most`. A GPU has to give all."""
    envs = setup.num_envs * ranks.count()
    if options.buffer_size < envs * max(options.n_step, options.rollout_steps):
        raise BadInput(
            f"algo.buffer_size={options.buffer_size} is the total over {envs} envs, and "
            "cannot hold one round or one n-step return of each. Raise it."
        )
    device = storage_device(options, setup, most, _MOST_OF_A_GPU)
    needed, steps = usual if device.type == "cpu" else most, min(options.buffer_size, setup.steps)
    sharing = ranks.on_this_machine()[1] if device.type == "cpu" else 1
    if needed > (free := free_bytes(device) // sharing):
        fitting = int(0.8 * steps * free / needed)
        raise BadInput(
            f"A replay of {steps:_} steps needs "
            f"{format_bytes(needed)}, but {device} has {format_bytes(free)} free. "
            f"Use algo.buffer_size={fitting:_} or less."
        )
    setup.describe("replay", f"{steps:,} steps, {format_bytes(needed)} on {device}")
    return device
