"""A replay that the run's own rounds fill, as a source of batches."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from rltrain.algorithms.interface import BatchSource, OffPolicyOptions, Setup
from rltrain.algorithms.parts.batches import Batches
from rltrain.algorithms.parts.replay_plan import ReplayPlan
from rltrain.data.replay import Column, Replay
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import Sampler, SamplerSetup, WatchesRounds
from rltrain.errors import BadInput
from rltrain.networks.model import Model
from rltrain.runtime import ranks
from rltrain.runtime.draws import Draws
from rltrain.runtime.memory import format_bytes, free_bytes
from rltrain.runtime.state import StateGroup
from rltrain.runtime.transfer import HOST
from rltrain.spaces.observations import ACHIEVED_GOAL, DESIRED_GOAL

_MOST_OF_A_GPU = 0.7  # the update needs the rest


class Experience(Batches):
    """Stores each round in a replay, and takes batches from it as the `algo` keys say."""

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
        self._plan = plan = ReplayPlan(options, setup)
        columns = {**plan.columns, **(columns or {})}
        layouts = setup.observations.layouts(), model.actor.head.layout
        stacked = [key for key, part in setup.observations.parts.items() if part.stack]
        shape = math.ceil(options.buffer_size / ranks.count()), setup.num_envs, *layouts, stacked
        needed = Replay.bytes_needed(*shape, columns) + plan.bytes_beside(shape[0])
        device = _replay_device(needed, options, setup)
        self.replay = Replay(*shape, device, columns, setup.absent_rows)
        super().__init__(options, setup, model, self._make_sampler, device, plan.stages)
        self._own_state = StateGroup(replay=self.replay, **plan.state)

        self._total_steps = setup.steps
        self._is_empty = setup.absent_rows  # otherwise the first round fills it
        self._stored = self.sampler.stored if isinstance(self.sampler, WatchesRounds) else None
        self._run_store: Callable[[Rollout], None] = self._store
        # With ranks the normalisers talk to each other, and a column's `read` is free Python.
        if ranks.count() == 1 and not columns:
            self._run_store = setup.compiler.capture_graph(self._store, device)

    def add(self, rollout: Rollout) -> Iterator[int]:
        """Store a round. Then yield the number of each update that is due, with fresh draws."""
        self._run_store(rollout)
        if self._stored:
            self._stored(rollout, self.steps / self._total_steps)
        if self._is_empty:  # on any rank, since all of them have to update together
            self._is_empty = bool(ranks.total((self.replay.newest < 0).all().int()))
        if self._is_empty:
            self.steps += self._steps_in(rollout.reward.numel())
        else:
            yield from super().add(rollout)

    def state_dict(self) -> dict[str, Any]:
        """That of `Batches`, and the replay."""
        return super().state_dict() | self._own_state.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load in place."""
        self._own_state.load_state_dict(state)
        super().load_state_dict(state)

    def _store(self, rollout: Rollout) -> None:
        self.replay.add(rollout)
        self.observe(rollout)
        if self._options.hindsight:  # the env's own goal may never vary, but its batches' do
            self._normalizer.cover(DESIRED_GOAL, ACHIEVED_GOAL)

    def _make_sampler(self, draws: Draws) -> Sampler:
        options = self._options
        gamma = torch.tensor(options.gamma, device=self._device)
        setup = SamplerSetup(self.replay, draws, options.batch_size, gamma, options.n_step)
        return self._plan.make(setup)


def open_source(options: OffPolicyOptions, setup: Setup, model: Model) -> BatchSource:
    """The run's source of batches: `setup.source`, or else an `Experience`."""
    source = (setup.source or Experience)(options, setup, model)
    asked = {
        "algo.prioritized": options.prioritized,
        "algo.hindsight": options.hindsight,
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


def _replay_device(needed: int, options: OffPolicyOptions, setup: Setup) -> torch.device:
    envs = setup.num_envs * ranks.count()
    if options.buffer_size < envs * max(options.n_step, options.rollout_steps):
        raise BadInput(
            f"algo.buffer_size={options.buffer_size} is the total over {envs} envs, and "
            "cannot hold one round or one n-step return of each. Raise it."
        )
    device = HOST if options.buffer_on == "host" else setup.device
    if options.buffer_on == "auto" and device.type == "cuda":
        # Not the free memory: other users of the GPU would then change a seed's result.
        total = torch.cuda.get_device_properties(device).total_memory
        device = HOST if needed > _MOST_OF_A_GPU * total else device
    sharing = ranks.on_this_machine()[1] if device.type == "cpu" else 1
    if needed > (free := free_bytes(device) // sharing):
        fitting = int(0.8 * options.buffer_size * free / needed)
        raise BadInput(
            f"A replay of algo.buffer_size={options.buffer_size:_} steps needs "
            f"{format_bytes(needed)}, but {device} has {format_bytes(free)} free. "
            f"Use algo.buffer_size={fitting:_} or less."
        )
    setup.describe("replay", f"{options.buffer_size:,} steps, {format_bytes(needed)} on {device}")
    return device
