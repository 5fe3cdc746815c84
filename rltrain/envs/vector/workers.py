"""Steps envs in worker processes, several in each, over shared memory."""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from rltrain.config.options import seconds
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector import worker
from rltrain.envs.vector.interface import Outcome
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.observations import Arrays

_SECONDS_TO_CLOSE = 3
_SECONDS_TO_START = 120  # on top of the timeout: imports on a cluster's file system are slow


class ErrorInWorker(Exception):
    """Its message is the traceback from the other process."""


class WorkerEnvs:
    """Gives the same results as `SerialEnvs`."""

    def __init__(
        self, options: EnvOptions, count: int, workers: int, notify: Callable[[str], None]
    ) -> None:
        self.count, self.device = count, None
        edges = [count * share // workers for share in range(workers + 1)]
        with ExitStack() as cleanup, _shared_file() as memory:
            self._workers = []
            for first, end in pairwise(edges):
                self._workers.append(_Process(range(first, end), memory.fileno(), options.timeout))
                cleanup.callback(self._workers[-1].end)
            spaces = self._ask_all("make", lambda own: (sys.path, options, own))
            self.observations, self.actions, notices = spaces[0]
            if any(other[:2] != spaces[0][:2] for other in spaces):
                raise BadInput("The envs, or the tasks, need equal spaces. Wrap them to match.")
            for notice in notices:
                notify(notice)
            shared = worker.SharedArrays(memory.fileno(), self.observations, self.actions, count)
            self._ask_all("share", lambda own: (count,))
            self._cleanup = cleanup.pop_all()
        self._actions, self._costs = shared.actions, shared.outcome.cost
        self._outcome = replace(shared.outcome, cost=None)

    def reset(self, seeds: Sequence[int]) -> Arrays:
        self._ask_all("reset", lambda own: (seeds[own.start : own.stop],))
        return self._outcome.obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> Outcome:
        def arguments(own: range) -> tuple[list[int] | None]:
            return (None if only is None else [env - own.start for env in only if env in own],)

        self._actions[:] = actions
        self._outcome.last_infos = {}
        for last_infos, has_cost in self._ask_all("step", arguments):
            self._outcome.last_infos |= last_infos
            if has_cost:
                self._outcome.cost = self._costs
        return self._outcome

    def own_states(self) -> list[Any]:
        return [state for own in self._ask_all("own_states", lambda own: ()) for state in own]

    def load_own_states(self, states: Sequence[Any]) -> None:
        self._ask_all("load_own_states", lambda own: (states[own.start : own.stop],))

    def close(self) -> None:
        for process in self._workers:
            process.ask("close")
        self._cleanup.close()

    def _ask_all(self, request: str, arguments: Callable[[range], tuple[Any, ...]]) -> list[Any]:
        for process in self._workers:
            process.ask(request, *arguments(process.numbers))
        # Every answer is read before one raises, so that the workers stay in step with us.
        answers = [process.answer(request) for process in self._workers]
        for _, failure in answers:
            if failure:
                kind, message, cause = failure
                raise kind(message) from (ErrorInWorker(f"\n{cause.rstrip()}") if cause else None)
        return [result for result, _ in answers]


class _Process:
    def __init__(self, numbers: range, memory: int, timeout: str | None) -> None:
        self.numbers, self._timeout = numbers, timeout
        self._seconds = seconds(timeout) if timeout else None
        ours, theirs = socket.socketpair()
        with theirs:
            files = theirs.fileno(), memory
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, *map(str, files)],
                env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
                stdin=subprocess.PIPE,
                stdout=2,  # an env's prints are not results
                pass_fds=files,
                start_new_session=True,  # so that one signal ends what an env has started, too
            )
        self._channel = Connection(ours.detach())
        self._poll = select.poll()
        self._poll.register(self._channel, select.POLLIN)

    def ask(self, *request: Any) -> None:
        with suppress(OSError):  # `answer` reports a dead worker
            self._channel.send(request)

    def answer(self, request: str) -> tuple[Any, Any]:
        limit = self._seconds and self._seconds + _SECONDS_TO_START * (request == "make")
        if not self._poll.poll(limit and 1000 * limit):
            self._kill()
            raise RunFailure(
                f"{self._name()} hung in {request} for longer than env.timeout={self._timeout}. "
                "If the env is only slow, raise that."
            )
        try:
            return self._channel.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise RunFailure(f"{self._name()} died in {request}, with {cause}.") from None

    def end(self) -> None:
        self._channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_CLOSE)
        self._kill()
        self._process.communicate()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _name(self) -> str:
        first, last = self.numbers[0], self.numbers[-1]
        return f"The worker of env {first}" + (f" to {last}" if last > first else "")


def _shared_file() -> Any:
    """It has no name, so nothing is left behind, even after SIGKILL."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("rltrain-envs"), "rb")
    return tempfile.TemporaryFile()
