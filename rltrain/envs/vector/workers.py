"""Steps envs in worker processes, several in each, over shared memory."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from rltrain.config.options import seconds
from rltrain.envs.restore.checksums import StateChecksums
from rltrain.envs.sending import pack_definitions
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector import worker
from rltrain.envs.vector.interface import StepResult, TooManyInstances
from rltrain.errors import BadInput, Notify, RunFailure
from rltrain.spaces.observations import Arrays
from rltrain.system.server_process import ServerProcess
from rltrain.system.shared_memory import new_shared_memory
from rltrain.system.signals import format_exit_code, killing_signal

_SECONDS_TO_CLOSE = 3
_SECONDS_TO_START = 120  # on top of the timeout: imports on a cluster's file system are slow
_STARTING = ("prepare", "make", "try_out", "rewind")


class ErrorInWorker(Exception):
    """Its message is the traceback from the other process."""


class WorkerEnvs:
    """Gives the same results as `SerialEnvs`."""

    def __init__(
        self,
        options: EnvOptions,
        count: int,
        workers: int,
        notify: Notify,
        context: EnvContext | None = None,
        takes_a_share: bool = False,
    ) -> None:
        """With `takes_a_share`, this process steps some of the envs instead of waiting."""
        context, definitions = context or EnvContext(), pack_definitions(options)
        self.count, self.device, self.progress = count, None, context.progress
        shares = min(workers + 1, count) if takes_a_share else workers
        edges = [count * share // shares for share in range(shares + 1)]
        with ExitStack() as cleanup, new_shared_memory() as (memory, files):
            self._workers: list[_Process | _Here] = []
            for first, end in pairwise(edges):
                own, is_here = range(first, end), takes_a_share and first == 0
                self._workers.append(
                    _Here(own) if is_here else _Process(own, files, options.timeout)
                )
                cleanup.callback(self._workers[-1].end)
            self._ask_all("prepare", lambda own: (sys.path, definitions))
            spaces = self._ask_all("make", lambda own: (options, own, context))
            self.observations, self.actions, notices = spaces[0]
            if any(other[:2] != spaces[0][:2] for other in spaces):
                raise BadInput("The envs, or the tasks, need equal spaces. Wrap them to match.")
            for notice in notices:
                notify(notice)
            shared = worker.SharedArrays(memory, self.observations, self.actions, count)
            self._ask_all("share", lambda own: (memory, count))
            self._cleanup = cleanup.pop_all()
        self._actions, self._costs = shared.actions, shared.result.cost
        self._result = replace(shared.result, cost=None)

    def reset(self, seeds: Sequence[int], progress: Sequence[float] = ()) -> Arrays:
        columns = seeds, progress or [self.progress] * len(seeds)
        self._ask_all("reset", lambda own: tuple(each[own.start : own.stop] for each in columns))
        return self._result.obs

    def step(self, actions: np.ndarray, only: Sequence[int] | None = None) -> StepResult:
        def arguments(own: range) -> tuple[list[int] | None, float]:
            stepped = None if only is None else [env - own.start for env in only if env in own]
            return stepped, self.progress

        self._actions[:] = actions
        self._result.last_infos = {}
        for last_infos, has_cost in self._ask_all("step", arguments):
            self._result.last_infos |= last_infos
            if has_cost:
                self._result.cost = self._costs
        return self._result

    def own_states(self) -> list[Any]:
        return [state for own in self._ask_all("own_states", lambda own: ()) for state in own]

    def load_own_states(self, states: Sequence[Any]) -> None:
        self._ask_all("load_own_states", lambda own: (states[own.start : own.stop],))

    def checksums(self) -> list[StateChecksums]:
        return [
            checksums for own in self._ask_all("checksums", lambda own: ()) for checksums in own
        ]

    def rewind(self) -> None:
        self._ask_all("rewind", lambda own: ())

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
                if request == "make" and kind is RunFailure and any(own for own, _ in answers):
                    raise TooManyInstances.after(cause.strip().rpartition("\n")[2] or message)
                raise kind(message) from (ErrorInWorker(f"\n{cause.rstrip()}") if cause else None)
        return [result for result, _ in answers]


def ask_a_spare_worker(options: EnvOptions, request: str, *arguments: Any) -> Any:
    """The answer of a process that ends afterwards, or None if it fails."""
    process = _Process(range(1), [], options.timeout)
    try:
        for words in (("prepare", sys.path, pack_definitions(options)), (request, *arguments)):
            process.ask(*words)
            result, failure = process.answer(words[0])
            if failure:
                return None
    except (BadInput, RunFailure):
        return None
    finally:
        process.end()
    return result


class _Here:
    """Stands in for a worker, in this process. It works while the others do, in `answer`."""

    def __init__(self, numbers: range) -> None:
        self.numbers, self._worker = numbers, worker.Worker(is_apart=False)

    def ask(self, *request: Any) -> None:
        self._request = request

    def answer(self, request: str) -> tuple[Any, Any]:
        return self._worker.answer(*self._request)

    def end(self) -> None:
        self._worker.answer("close")


class _Process:
    def __init__(self, numbers: range, files: list[int], timeout: str | None) -> None:
        self.numbers, self._timeout = numbers, timeout
        self._seconds = seconds(timeout) if timeout else None
        self._process = ServerProcess(worker.__name__, _environment(), files)
        self._asked_at = time.monotonic()

    def ask(self, *request: Any) -> None:
        self._asked_at = time.monotonic()
        with suppress(OSError):  # `answer` reports a dead worker
            self._process.channel.send(request)

    def answer(self, request: str) -> tuple[Any, Any]:
        limit = self._seconds and self._seconds + _SECONDS_TO_START * (request in _STARTING)
        if not self._process.has_answered(limit):
            self._process.kill()
            raise RunFailure(
                f"{self._name()} hung in {request} for longer than env.timeout={self._timeout}. "
                "If the env is only slow, raise that."
            )
        try:
            return self._process.channel.recv()
        except (EOFError, OSError):
            code = self._process.exit_code()
            cause = killing_signal(code) or f"exit status {format_exit_code(code)}"
            raise RunFailure(f"{self._name()} died in {request}, with {cause}.") from None

    def end(self) -> None:
        # All workers are asked to close at once, so the waits for hung ones do not add up.
        self._process.close(max(self._asked_at + _SECONDS_TO_CLOSE - time.monotonic(), 0.1))

    def _name(self) -> str:
        first, last = self.numbers[0], self.numbers[-1]
        return f"The worker of env {first}" + (f" to {last}" if last > first else "")


def _environment() -> dict[str, str]:
    """Workers share the cores, so each gets one thread unless the user has set another number."""
    threads = os.environ.get("OMP_NUM_THREADS") or "1"
    return {"OPENBLAS_NUM_THREADS": threads, **os.environ, "OMP_NUM_THREADS": threads}
