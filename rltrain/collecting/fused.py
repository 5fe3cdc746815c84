"""Acts, steps a torch env and stores, for a whole round, in one compiled call."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rltrain.collecting.acting import Acting
from rltrain.compile.compiler import Compiler
from rltrain.compile.recording import each
from rltrain.data.rollout import RolloutBuffer
from rltrain.envs.vector.interface import StepResult, VectorEnv
from rltrain.envs.vector.tensor_steps import NotRecordable, TensorSteps
from rltrain.runtime.transfer import BatchedTransfer, Staged
from rltrain.spaces.observations import MASK, Arrays, zeros


class RecordedRounds:
    """Fills a rollout's observations and samples. The collector stores and scores the rest."""

    def __init__(
        self, envs: VectorEnv, acting: Acting, buffer: RolloutBuffer, compiler: Compiler
    ) -> None:
        """Raises `NotRecordable`."""
        self._steps, self._acting, self._buffer = TensorSteps(envs), acting, buffer
        device, rows = acting.carry.device, [buffer.steps, envs.count]
        if not envs.device == device == buffer.sample.tensor.device:
            raise NotRecordable("it is not on the device that the run learns on")
        self._obs = {k: zeros(envs.count, p, device) for k, p in envs.observations.parts.items()}
        self._actor_keys = list(envs.observations.for_actor().parts)
        self._noise = Staged([*rows, acting.actor.head.size], torch.float32, device)
        self._draws = torch.stack([torch.zeros_like(self._steps.example_draws)] * buffer.steps)
        self._results = {
            path: Staged(rows, dtype, device) for path, dtype in self._steps.result_dtypes.items()
        }
        self._results_sent = BatchedTransfer(self._results.values())
        # An env may amplify rounding over many steps, so two are compared with eager torch.
        stand_in = partial(self.play_round, 2) if buffer.steps > 2 else None
        self._run = compiler.add(self.play_round, checked_by=stand_in)

    def draw(self) -> bool:
        """Draw the env's numbers for a round. False if it has to be stepped from Python instead."""
        self._run.look(record_again=False)
        if not self._run.is_compiled():  # it would be no faster
            return False
        try:
            self._steps.draw_round(self._draws, look_again=self._run.is_due_for_a_look())
        except NotRecordable as reason:
            self._run.fall_back(f"gives way to stepping the env from Python, because {reason}")
        return self._run.is_compiled()

    def play(self, obs: Arrays, noises: Iterator[np.ndarray]) -> list[StepResult]:
        """Play the drawn round from `obs`. Each outcome shows the last step's observations."""
        for key, rows in self._obs.items():
            rows.copy_(obs[key])
        for t, noise in enumerate(noises):
            self._noise.array[t] = noise
        self._noise.upload()
        self._run()
        self._results_sent.download()
        for masks in self._buffer.obs[MASK].tensor if MASK in obs else ():
            self._acting.check_mask({MASK: masks})
        columns = {path: staged.array for path, staged in self._results.items()}
        return [
            self._steps.outcome(self._obs, {path: rows[t] for path, rows in columns.items()})
            for t in range(self._buffer.steps)
        ]

    @torch.no_grad()
    def play_round(self, steps: int | None = None) -> None:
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
        actor, seen = self._acting.actor, {key: self._obs[key] for key in self._actor_keys}
        features, carry = actor.see(seen, self._acting.carry)
        actions, sample, log_prob = actor.decide(features, seen, row["noise"])
        obs, next_obs, results = self._steps.step(actions, row["draws"])
        for name, value in {"sample": sample, "log_prob": log_prob, "features": features}.items():
            if name in row:
                row[name].copy_(value)
        for path, value in results.items():
            row[path].copy_(value)
        for key, current in self._obs.items():
            row["obs", key].copy_(current)
            row["next_obs", key].copy_(next_obs[key])
            current.copy_(obs[key])
        if actor.body.carry_size:
            self._acting.carry.copy_(carry.where(~results["ended",][:, None], 0.0))
