"""Collects a torch env's whole round in one compiled call, which acts, steps and stores."""

from collections.abc import Mapping
from functools import partial
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from rltrain.collecting.stepped import SteppedCollector
from rltrain.compile.recording import each
from rltrain.envs.vector.tensor_steps import NotRecordable, Path, TensorSteps
from rltrain.runtime.transfer import BatchedTransfer, Staged
from rltrain.spaces.observations import MASK, zeros


class FusedCollector(SteppedCollector):
    """For an env with `tensor_step`. A warm-up, and a round that is not compiled, are stepped."""

    def __post_init__(self) -> None:
        """Raises `NotRecordable`."""
        super().__post_init__()
        envs, acting, buffer = self.envs, self.acting, self._buffer
        if self.scheduled_steps:
            raise NotRecordable("env.schedule changes it from Python")
        if buffer.steps > 1 and self.exploration.follows_episodes():
            raise NotRecordable("the exploration noise has to know when an episode starts")
        self._tensor_steps = TensorSteps(envs)
        device, rows = acting.carry.device, [buffer.steps, envs.count]
        if not envs.device == device == buffer.sample.tensor.device:
            raise NotRecordable("it is not on the device that the run learns on")
        parts = envs.observations.parts
        self._current = {key: zeros(envs.count, part, device) for key, part in parts.items()}
        self._actor_keys = list(envs.observations.for_actor().parts)
        self._noise = Staged([*rows, acting.actor.head.size], torch.float32, device)
        self._draws = torch.stack(
            [torch.zeros_like(self._tensor_steps.example_draws)] * buffer.steps
        )
        self._results = {
            path: Staged(rows, dtype, device)
            for path, dtype in self._tensor_steps.result_dtypes.items()
        }
        self._results_sent = BatchedTransfer(self._results.values())
        # An env may amplify rounding over many steps, so two are compared with eager torch.
        stand_in = partial(self.play_steps, 2) if buffer.steps > 2 else None
        self._run = self.compiler.add(self.play_steps, checked_by=stand_in)

    def _play_round(self, progress: float) -> None:
        if self.step < self.exploration.warmup_steps or not self._draw_for_the_env(self._draws):
            super()._play_round(progress)
            return
        started, buffer = perf_counter(), self._buffer
        self._take_observations()
        noises = self.exploration.noises(buffer.steps, self._player.episode_start, progress)
        for t, noise in enumerate(noises):
            self._noise.array[t] = noise
        self._noise.upload()
        self._run()
        self._results_sent.download()
        for masks in buffer.obs[MASK].tensor if MASK in buffer.obs else ():
            self.acting.check_mask({MASK: masks})
        self.seconds = {"envs": perf_counter() - started, "acting": 0.0}  # one call does both
        for t in range(buffer.steps):
            self._store(t, {path: staged.array[t] for path, staged in self._results.items()})

    def _take_observations(self) -> None:
        for key, rows in self._current.items():
            rows.copy_(self._player.obs[key])

    def _store(self, t: int, results: Mapping[Path, np.ndarray]) -> None:
        self._player.store(t, self._tensor_steps.result_of(self._current, results))

    def _draw_for_the_env(self, draws: Tensor, calls: int = 1) -> bool:
        """Draw its numbers for so many `calls`. False if it has to be stepped from Python."""
        self._run.look(record_again=False)
        if not self._run.is_compiled():  # it would be no faster
            return False
        try:
            self._tensor_steps.draw_round(draws, look_again=self._run.is_due_for_a_look(calls))
        except NotRecordable as reason:
            self._run.fall_back(f"gives way to stepping the env from Python, because {reason}")
        return self._run.is_compiled()

    @torch.no_grad()
    def play_steps(self, steps: int | None = None) -> None:
        """Take every step of a round, or its first `steps`. Runs compiled."""
        buffer = self._buffer
        columns: dict[object, Tensor] = {
            "noise": self._noise.tensor,
            "draws": self._draws,
            "sample": buffer.sample.tensor,
            "log_prob": buffer.log_prob.tensor,
            **({} if buffer.features is None else {"features": buffer.features}),
            **{("obs", key): staged.tensor for key, staged in buffer.obs.items()},
            **{("next_obs", key): staged.tensor for key, staged in buffer.next_obs.items()},
            **{path: staged.tensor for path, staged in self._results.items()},
        }
        each(
            lambda *rows: self._play_step(dict(zip(columns, rows, strict=True))),
            *(column[:steps] for column in columns.values()),
        )

    def _play_step(self, row: dict[object, Tensor]) -> None:
        actor = self.acting.actor
        seen = actor.see({key: self._current[key] for key in self._actor_keys})
        features, carry = actor.body.step(seen, self.acting.carry)
        actions, sample, log_prob = actor.decide(features, seen, row["noise"])
        obs, next_obs, results = self._tensor_steps.step(actions, row["draws"])
        for name, value in {"sample": sample, "log_prob": log_prob, "features": features}.items():
            if name in row:
                row[name].copy_(value)
        for path, value in results.items():
            row[path].copy_(value)
        for key, current in self._current.items():
            row["obs", key].copy_(current)
            row["next_obs", key].copy_(next_obs[key])
            current.copy_(obs[key])
        if actor.body.carry_size:
            self.acting.carry.copy_(carry.where(~results["ended",][:, None], 0.0))
