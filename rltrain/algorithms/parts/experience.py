"""A replay that the run's own rounds fill, as a source of batches."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from rltrain.algorithms.interface import BatchSource, Setup
from rltrain.algorithms.parts.batches import Batches
from rltrain.algorithms.parts.off_policy_options import OffPolicyOptions
from rltrain.data.replay import Column, Replay
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import Sampler, SamplerSetup, Uniform, WatchesRounds
from rltrain.envs.user_code import find_target, invoke
from rltrain.errors import BadInput
from rltrain.networks.model import Model
from rltrain.runtime import ranks
from rltrain.runtime.draws import Draws
from rltrain.runtime.memory import format_bytes, free_bytes
from rltrain.runtime.transfer import HOST

_MOST_OF_A_GPU = 0.7  # the update needs the rest


class Experience(Batches):
    """Stores each round in a replay, and takes batches from it with the sampler `algo.sampler`."""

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
        asked = getattr(find_target(options.sampler), "columns", {}) if options.sampler else {}
        columns = {**asked, **(columns or {})}
        layouts = setup.observations.layouts(), model.actor.head.layout
        stacked = [key for key, part in setup.observations.parts.items() if part.stack]
        shape = math.ceil(options.buffer_size / ranks.count()), setup.num_envs, *layouts, stacked
        device = _replay_device(Replay.bytes_needed(*shape, columns), options, setup)
        self.replay = Replay(*shape, device, columns, setup.absent_rows)
        super().__init__(options, setup, model, self._make_sampler, device)

        self._total_steps = setup.steps
        self._is_empty = setup.absent_rows  # otherwise the first round fills it
        self._stored = self.sampler.stored if isinstance(self.sampler, WatchesRounds) else None
        self._run_store: Callable[[Rollout], None] = self._store
        # With ranks the normalisers talk to each other, and a column's `read` is free Python.
        if ranks.count() == 1 and not columns:
            self._run_store = setup.compiler.add_chore(self._store, device)

    def add(self, rollout: Rollout) -> Iterator[int]:
        """Store a round. Then yield the number of each update that is due, with fresh draws."""
        self._run_store(rollout)
        if self._stored:
            self._stored(rollout, self.steps / self._total_steps)
        if self._is_empty:  # on any rank, since all of them have to update together
            self._is_empty = bool(ranks.total((self.replay.newest < 0).all().int()))
        if self._is_empty:
            self.steps += rollout.reward.numel() * ranks.count()
        else:
            yield from super().add(rollout)

    def state_dict(self) -> dict[str, Any]:
        """That of `Batches`, and the replay."""
        return super().state_dict() | {"replay": self.replay.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load in place."""
        self.replay.load_state_dict(state["replay"])
        super().load_state_dict(state)

    def _store(self, rollout: Rollout) -> None:
        self.replay.add(rollout)
        self.observe(rollout)

    def _make_sampler(self, draws: Draws) -> Sampler:
        options = self._options
        gamma = torch.tensor(options.gamma, device=self._device)
        setup = SamplerSetup(self.replay, draws, options.batch_size, gamma, options.n_step)
        if options.sampler is None:
            return Uniform(setup)
        sampler = invoke(options.sampler, setup)
        if not callable(getattr(sampler, "sample", None)):
            raise BadInput(
                f"algo.sampler={options.sampler['_target_']} gave a {type(sampler).__name__}. "
                "It should give an object whose method sample() returns a Batch."
            )
        return sampler


def open_source(options: OffPolicyOptions, setup: Setup, model: Model) -> BatchSource:
    """The run's source of batches: `setup.source`, or else an `Experience`."""
    return (setup.source or Experience)(options, setup, model)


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
