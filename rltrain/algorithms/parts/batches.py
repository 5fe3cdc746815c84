"""Feeds an off-policy learner from a sampler, wherever the sampler's data came from."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from rltrain.algorithms.interface import OffPolicyOptions, Setup
from rltrain.algorithms.parts.augmentation import RandomShift
from rltrain.algorithms.parts.rewards import Rewards
from rltrain.compile.tape import later, planned
from rltrain.data.batch import Batch
from rltrain.data.rollout import Rollout
from rltrain.data.samplers import Sampler
from rltrain.errors import RunFailure
from rltrain.networks.memory import Remembered
from rltrain.networks.model import Model
from rltrain.runtime.draws import Draws
from rltrain.runtime.state import Stateful, StateGroup
from rltrain.runtime.transfer import HOST
from rltrain.spaces.observations import TASK


class Batches:
    """Paces the updates, and gives each a normalised batch on the training device.

    It stores nothing, so by itself it serves fixed data. `Experience` adds a replay.
    """

    _context = 1  # the steps in a row that a batch takes

    def __init__(
        self,
        options: OffPolicyOptions,
        setup: Setup,
        model: Model,
        make_sampler: Callable[[Draws], Sampler],
        device: torch.device | None = None,
        **parts: Stateful | None,
    ) -> None:
        """`make_sampler` gets random draws on `device`, which is where its data lives.

        Any `parts` are saved with it, and are loaded before the sampler.
        """
        self._steps_in = setup.steps_in
        self._options, self._normalizer = options, model.actor.normalizer
        self._device = setup.device if device is None else device
        self.rewards = Rewards(options, setup, model)
        self.draws = Draws(setup.seeds.generator("updates"), setup.device)
        self.steps, self.updates, self._credit = 0, 0, 0.0

        is_remote = self._device != setup.device
        self._sampler_draws = Draws(self.draws.generator, self._device) if is_remote else self.draws
        self.sampler = sampler = make_sampler(self._sampler_draws)
        self._report = getattr(sampler, "report", None)
        self._awaits_report = self._report is not None
        # A compiled function cannot reach another device, so batches and errors are sent across.
        self._sent = self._sample().to(setup.device) if is_remote else None
        self._errors = torch.zeros_like(self._sent.reward) if self._sent else None
        # A memory would take a change of the shift for a movement, so a run of steps has one.
        shift = partial(RandomShift, options.augment, setup.observations, self.draws)
        self._shift = shift(options.batch_size // self._context)
        self._next_shift = self._shift if setup.network.memory else shift(options.batch_size)
        self._encode = model.actor.shared
        if hasattr(sampler, "state_dict"):
            parts["sampler"] = cast(Stateful, sampler)
        self._state = StateGroup(rewards=self.rewards, generator=self.draws.generator, **parts)

    def observe(self, rollout: Rollout) -> None:
        """Count the present rows of `rollout` in the normalisers of observations and rewards."""
        self._normalizer.update(rollout.obs, rollout.present)
        self.rewards.update(rollout)

    def add(self, rollout: Rollout) -> Iterator[int]:
        """Count a round's steps. Then yield the number of each update that is due."""
        self._note_counters()
        length, envs = rollout.reward.shape
        envs = self._steps_in(envs)
        self.steps += length * envs
        past_warmup = min(max(self.steps - self._options.warmup_steps, 0) / envs, length)
        self._credit += past_warmup * self._options.updates_per_step
        while self._credit > 1 - 1e-9:  # ten tenths fall just short of 1
            self._credit -= 1
            yield from self._update()

    def take(self, count: int) -> Iterator[int]:
        """Yield the numbers of `count` updates without any env. Each counts as a step."""
        self._note_counters()
        for _ in range(count):
            self.steps += 1
            yield from self._update()

    def batch(self) -> Batch:
        """The current update's batch, normalised. Call this inside the compiled function."""
        raw = self._sent or self._sample()
        obs = self._seen(raw.obs, self._shift)
        with torch.no_grad():
            next_obs = self._seen(raw.next_obs, self._next_shift)
        if context := raw.context:
            runs = self._seen(context.obs, self._shift)
            obs = Remembered(obs, runs, context.starts, context.rows)
            next_obs = Remembered(next_obs, runs, context.starts, context.next_rows)
        reward = self.rewards(raw.reward, raw.obs.get(TASK))
        return replace(raw, obs=obs, next_obs=next_obs, reward=reward)

    def report(self, batch: Batch, losses: Tensor) -> None:
        """Tell the sampler the critics' unweighted losses, `[members, B]` or `[B]`, if it asks."""
        if self._report is None:
            return
        self._awaits_report = False
        errors = losses.detach().reshape(-1, len(batch.reward)).mean(0)
        if self._errors is None:
            self._report(batch, errors)
        else:
            self._errors.copy_(errors)

    def state_dict(self) -> dict[str, Any]:
        return self._state.state_dict() | {"counters": [self.steps, self.updates, self._credit]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state.load_state_dict(state)
        self._set_counters(*state["counters"])

    def _seen(self, raw: dict[str, Tensor], shift: RandomShift) -> dict[str, Tensor]:
        return self._encode(shift(self._normalizer(raw)))

    def _set_counters(self, steps: int, updates: int, credit: float) -> None:
        self.steps, self.updates, self._credit = steps, updates, credit

    def _note_counters(self) -> None:
        """An env may fail before the updates that are being planned have run."""
        if tape := planned():
            tape.add_undo(self._set_counters, self.steps, self.updates, self._credit)

    def _sample(self) -> Batch:
        return self.sampler.sample()

    def _update(self) -> Iterator[int]:
        """Prepare one update, and yield its number while the caller runs it."""
        self.updates += 1
        self.draws.redraw()
        if self._sent:
            self._sampler_draws.redraw()
            batch = self._sample()
            for sent, drawn in zip(self._sent.tensors(), batch.tensors(), strict=True):
                sent.copy_(drawn)
        yield self.updates
        if self._awaits_report:
            later(self._require_a_report)
        if self._report and self._errors is not None:
            self._report(batch, self._errors.to(self._device))

    def _require_a_report(self) -> None:
        if self._awaits_report:
            raise RunFailure(
                f"{type(self.sampler).__name__} needs the critics' errors, but "
                f"{self._options.name} gives none. In its update, call "
                "experience.report(batch, losses), or use another algo.sampler."
            )


def storage_device(
    options: OffPolicyOptions, setup: Setup, needed: int, most_of_a_gpu: float
) -> torch.device:
    """Where `algo.buffer_on` puts `needed` bytes. `auto` allows them that share of a GPU."""
    if options.buffer_on == "auto" and setup.device.type == "cuda":
        # Not the free memory: other users of the GPU would then change a seed's result.
        total = torch.cuda.get_device_properties(setup.device).total_memory
        return HOST if needed > most_of_a_gpu * total else setup.device
    return HOST if options.buffer_on == "host" else setup.device
