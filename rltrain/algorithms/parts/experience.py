"""What every off-policy algorithm needs: replay, normalisers and the count of updates due."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import torch

from rltrain.algorithms.interface import AlgorithmOptions, Setup
from rltrain.algorithms.parts.rewards import Rewards
from rltrain.config.options import Count, Natural, Positive, Share
from rltrain.data.replay import DRAWS_PER_SAMPLE, Batch, Replay
from rltrain.data.rollout import Rollout
from rltrain.errors import BadInput
from rltrain.networks.actor_critic import Model
from rltrain.runtime import ranks
from rltrain.runtime.draws import Draws
from rltrain.runtime.memory import format_bytes, free_bytes
from rltrain.runtime.state import StateGroup
from rltrain.runtime.transfer import HOST
from rltrain.spaces.observations import TASK

_MOST_OF_A_GPU = 0.7  # the update needs the rest


class OffPolicyOptions(AlgorithmOptions):
    fixed_keys = (*AlgorithmOptions.fixed_keys, "buffer_size")

    buffer_size: Count
    buffer_on: Literal["auto", "device", "host"]
    warmup_steps: Natural
    updates_per_step: Positive
    n_step: Count
    tau: Share


class Experience:
    def __init__(self, options: OffPolicyOptions, setup: Setup, model: Model) -> None:
        if options.warmup_steps >= setup.steps:
            setup.notify("algo.warmup_steps covers all of steps, so the run will learn nothing.")
        self._options, self._normalizer = options, model.actor.normalizer
        layouts = setup.observations.layouts(), model.actor.head.layout
        stacked = [key for key, part in setup.observations.parts.items() if part.stack]
        shape = math.ceil(options.buffer_size / ranks.count()), setup.num_envs, *layouts, stacked
        device = _replay_device(Replay.bytes_needed(*shape), options, setup)
        self.replay = Replay(*shape, device)
        self.rewards = Rewards(options, setup, model)
        self.draws = Draws(setup.seeds.generator("updates"), setup.device)
        self.steps, self.updates, self._credit = 0, 0, 0.0

        self._gamma = torch.tensor(options.gamma, device=device)
        self._replay_draws = self.draws
        if device != setup.device:
            self._replay_draws = Draws(self.draws.generator, device)
        self._which = self._replay_draws.integers(DRAWS_PER_SAMPLE, options.batch_size)
        # A step cannot reach a replay on another device, so its batches are sent over.
        self._sent = None if device == setup.device else self._sample().to(setup.device)
        self._run_store: Callable[[Rollout], None] = self._store
        if ranks.count() == 1:  # else the normalisers talk to the other ranks
            self._run_store = setup.compiler.add_chore(self._store, device)
        self._state = StateGroup(
            replay=self.replay, rewards=self.rewards, generator=self.draws.generator
        )

    def add(self, rollout: Rollout) -> Iterator[int]:
        """Store a round. Then yield the number of each update that is due, with fresh draws."""
        self._run_store(rollout)
        length, envs = rollout.reward.shape
        envs *= ranks.count()
        self.steps += length * envs
        past_warmup = min(max(self.steps - self._options.warmup_steps, 0) / envs, length)
        self._credit += past_warmup * self._options.updates_per_step
        while self._credit > 1 - 1e-9:  # ten tenths fall just short of 1
            self._credit -= 1
            self.updates += 1
            self.draws.redraw()
            if self._sent:
                self._replay_draws.redraw()
                for sent, drawn in zip(self._sent.tensors(), self._sample().tensors(), strict=True):
                    sent.copy_(drawn)
            yield self.updates

    def batch(self) -> Batch:
        """The current update's batch, normalised. Call this inside the step."""
        raw = self._sent or self._sample()
        return replace(
            raw,
            obs=self._normalizer(raw.obs),
            next_obs=self._normalizer(raw.next_obs),
            reward=self.rewards(raw.reward, raw.obs.get(TASK)),
        )

    def state_dict(self) -> dict[str, Any]:
        return self._state.state_dict() | {"counters": [self.steps, self.updates, self._credit]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state.load_state_dict(state)
        self.steps, self.updates, self._credit = state["counters"]

    def _store(self, rollout: Rollout) -> None:
        self.replay.add(rollout)
        self._normalizer.update(rollout.obs)
        self.rewards.update(rollout)

    def _sample(self) -> Batch:
        return self.replay.sample(self._which, self._gamma, self._options.n_step)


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
