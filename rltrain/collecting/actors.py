"""Collects with actors. Within a round the weights are fixed, so no env waits for another."""

from collections.abc import Collection
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from rltrain.collecting.round_actor import DECISION, WANTS_ACTIONS, ActorSetup, Report, RoundActor
from rltrain.collecting.serving import ActingServer
from rltrain.collecting.shipping import ShippedActing, treats_rows_apart
from rltrain.collecting.stepped import SteppedCollector
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import group
from rltrain.envs.vector.worker_handles import Handle, LocalWorker
from rltrain.envs.vector.workers import WorkerEnvs
from rltrain.system.shared_memory import Layout, shared_arrays

_MOST_SHIPPED_WORK = 4_000_000  # multiply-adds for a step of all envs, which each actor repeats


@dataclass(eq=False)
class ActorCollector(SteppedCollector):
    """Has each worker play its envs for a whole round, in a `RoundActor`.

    An actor runs the compiled acting function itself if that is small, and else asks the trainer.
    A round that actors cannot play, such as a warm-up, is stepped.
    """

    workers: WorkerEnvs
    options: EnvOptions
    history: Collection[str]
    acting_work: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._shared: dict[Any, np.ndarray] = {}
        self._played: dict[Any, np.ndarray] = {}  # the shared columns of the round
        self._shipped: ShippedActing | None = None
        self._server: ActingServer | None = None
        self._is_set_up = self._is_playing = False

    def begin_round(self, progress: float) -> bool:
        super().begin_round(progress)
        self._is_playing = self.step >= self.exploration.warmup_steps and self._have_actors()
        if not self._is_playing:
            return False
        noises = self.exploration.noises(self._buffer.steps, self._player.episode_start, progress)
        self._shared["noise"][:], self._shared["step"][:] = list(noises), 0
        for name, rows in self._state().items():
            self._shared["state", name][:] = rows
        if self._shipped:
            self._shipped.send_weights(self._weights)
        schedule = self._schedule()
        for worker in self.workers.workers:
            worker.ask("play_round", schedule, None)
        return self._shipped is not None

    def _play_round(self, progress: float) -> None:
        if not self._is_playing:
            super()._play_round(progress)
            return
        started, self._in_acting = perf_counter(), 0.0
        busy, server = list(self.workers.workers), self._server
        while busy or (server and server.waiting):
            within = server.patience() if server else None
            for worker, message in self.workers.inbox.take(busy, within):
                if server and message == WANTS_ACTIONS:
                    server.add(worker)
                elif not self._is_done_after(worker, message):
                    continue
                busy.remove(worker)
            if server:
                busy += server.serve_if_due(len(busy))
        for name, column in self._played.items():
            self._columns[name][:] = column
        for name, rows in self._state().items():
            rows[:] = self._shared["state", name]
        in_acting = server.finish_round() if server else self._in_acting
        self.seconds = {"envs": max(perf_counter() - started - in_acting, 0), "acting": in_acting}

    def _is_done_after(self, worker: Handle, message: Report | Exception) -> bool:
        player = self._player
        if isinstance(message, Exception):
            t = int(self._shared["step"][worker.numbers.start])
            self._columns["sample"][:] = self._played["sample"]  # shows a policy that has diverged
            seeds = self.workers.restart(worker, message)
            player.ends = [x for x in player.ends if x[0] < t or x[1] not in worker.numbers]
            worker.ask("play_round", self._schedule(), (t, seeds))
            return False
        player.ends += message.ends
        if message.first_cost is not None:
            known = self._buffer.steps if player.first_cost is None else player.first_cost
            player.first_cost = min(known, message.first_cost)
        if isinstance(worker, LocalWorker):
            self._in_acting = message.seconds["acting"]
        return bool(message.seconds)

    def _state(self) -> dict[str, np.ndarray]:
        """What the actors take over for a round."""
        state = {**self.envs.arrays(), "@episode_start": self._player.episode_start}
        has_memory = self._shipped and self.acting.carry.numel()
        return state | ({"@carry": self.acting.carry.numpy()} if has_memory else {})

    def _have_actors(self) -> bool:
        program = self.acting.program
        program.look(record_again=False)
        if program.owes_a_check:  # which its first call makes
            return False
        if not self._is_set_up:
            self._is_set_up, self._was_compiled = True, program.is_compiled()
            self._set_up()
        return bool(self._shared) and program.is_compiled() == self._was_compiled

    def _set_up(self) -> None:
        acting, obs = self.acting, self._player.obs
        if not (recording := treats_rows_apart(acting, obs)):
            return
        if self.acting_work <= _MOST_SHIPPED_WORK:
            self._shipped = ShippedActing.of(acting, recording)
        # A trainer that plays a share is not free to serve the others.
        if not self._shipped and isinstance(self.workers.workers[0], LocalWorker):
            return
        memory, layout = self.workers.guest_memory, self._layout()
        self._shared = shared_arrays(memory, layout)
        self._played, self._weights = (group(self._shared, x) for x in ("round", "weights"))
        if not self._shipped:
            self._server = ActingServer(acting, self._shared, obs, self._buffer.features)
        code = self._shipped.code if self._shipped else None
        setup = ActorSetup(self.options, self.history, self._instances, memory, layout, code)
        self.workers.set_up("host", lambda own: (RoundActor, setup))

    def _layout(self) -> Layout:
        groups: dict[str, Any] = {
            "round": self._columns,
            "state": self._state(),
            "decision": dict(zip(DECISION, self.acting.decision, strict=True)),
            "weights": self._shipped.weights if self._shipped else {},
        }
        noise = self._buffer.steps, self.envs.count, self.acting.actor.head.size
        layout: Layout = {"noise": (noise, np.float32), "step": ((self._instances,), np.int64)}
        for name, arrays in groups.items():
            layout |= {(name, key): (x.shape, x.dtype) for key, x in arrays.items()}
        return layout
