"""The trainer's end of each worker: it sends requests, and notices a worker that dies or hangs."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from rltrain.config.options import seconds
from rltrain.envs.vector import worker
from rltrain.errors import EnvFailure
from rltrain.runtime.hangs import SECONDS_TO_START, hung
from rltrain.system.server_process import ServerProcess, with_messages
from rltrain.system.signals import format_exit_code, killing_signal

_SECONDS_TO_CLOSE = 3
_STARTING = ("prepare", "make", "try_out", "host", "rewind")
_LOOK_EVERY = 0.25  # seconds


class LocalWorker:
    """Stands in for a worker, in this process. It works in `receive`, while the others do."""

    def __init__(self, numbers: range) -> None:
        self.numbers, self._worker = numbers, worker.Worker(None)

    def ask(self, *request: Any) -> None:
        self._request = request

    def receive(self) -> Any:
        return _unpacked(self._worker.answer(*self._request))

    def end(self) -> None:
        self._worker.answer("close")


class WorkerProcess:
    """The process that has the envs with these `numbers`."""

    def __init__(self, numbers: range, files: list[int], timeout: str | None) -> None:
        self.numbers, self._files, self._timeout = numbers, files, timeout
        self.pulse: Sequence[int] = [0]  # rises while its envs get on
        self.start()

    def start(self) -> None:
        # Workers share the cores, so each gets one thread unless the user has set another number.
        threads = os.environ.get("OMP_NUM_THREADS") or "1"
        variables = {"OPENBLAS_NUM_THREADS": threads, **os.environ, "OMP_NUM_THREADS": threads}
        self.process = ServerProcess(worker.__name__, variables, self._files)
        self._request, self._asked_at, self._silence, self._last_pulse = (
            "",
            time.monotonic(),
            0.0,
            0,
        )

    def ask(self, request: str, *arguments: Any) -> None:
        self._request, self._asked_at = request, time.monotonic()
        self.send((request, *arguments))

    def send(self, message: Any) -> None:
        self._silence = 0.0
        with suppress(OSError):  # `receive` reports a dead worker
            self.process.channel.send(message)

    def receive(self) -> Any:
        """Its next message. A failure is returned, as an exception."""
        try:
            return _unpacked(self.process.channel.recv())
        except (EOFError, OSError):
            return self._death()

    def has_got_on(self) -> bool:
        """Whether its envs have taken a step since the last call."""
        before, self._last_pulse = self._last_pulse, self.pulse[0]
        if before != self._last_pulse:
            self._silence = 0.0
        return before != self._last_pulse

    def failure_after(self, waited: float) -> EnvFailure | None:
        """Count more seconds without a sign of life. After too many, kill it and say so."""
        if self.process.has_ended():
            return self._death()
        self._silence += waited
        allowance = SECONDS_TO_START * (self._request in _STARTING)
        if not self._timeout or self._silence <= seconds(self._timeout) + allowance:
            return None
        self.process.kill()
        return hung(f"{self._name()} hung in {self._doing()}", self._timeout)

    def end(self) -> None:
        # All workers are asked to close at once, so the waits for hung ones do not add up.
        self.process.close(max(self._asked_at + _SECONDS_TO_CLOSE - time.monotonic(), 0.1))

    def _death(self) -> EnvFailure:
        code = self.process.exit_code()
        cause = killing_signal(code) or f"exit status {format_exit_code(code)}"
        return EnvFailure(f"{self._name()} died in {self._doing()}, with {cause}.")

    def _doing(self) -> str:
        return "a round" if self._request == "play_round" else self._request

    def _name(self) -> str:
        first, last = self.numbers[0], self.numbers[-1]
        return f"The worker of env {first}" + (f" to {last}" if last > first else "")


Handle = LocalWorker | WorkerProcess


class Inbox:
    """Waits for the messages of several workers at once."""

    def __init__(self) -> None:
        self._looked_at = time.monotonic()

    def take(
        self, busy: Collection[Handle], within: float | None = None
    ) -> list[tuple[Handle, Any]]:
        """The next message of each worker that has one. A failure comes as an exception.

        It returns none after `within` seconds, or once a worker has got on. So a call that lasts
        means that envs hang, which is how a stop knows when to give up on them.
        """
        processes = {}
        for handle in busy:
            if isinstance(handle, LocalWorker):
                return [(handle, handle.receive())]
            processes[handle.process] = handle
        while True:
            ready = with_messages(processes, _LOOK_EVERY if within is None else within)
            messages: list[tuple[Handle, Any]]
            messages, got_on = [(processes[x], processes[x].receive()) for x in ready], False
            if (waited := time.monotonic() - self._looked_at) >= _LOOK_EVERY:
                self._looked_at += waited
                for handle in (processes[x] for x in processes.keys() - ready):
                    if handle.has_got_on():
                        got_on = True
                    # A longer gap was ours: we were busy or suspended.
                    elif failure := handle.failure_after(_LOOK_EVERY):
                        messages.append((handle, failure))
            if messages or got_on or within is not None:
                return messages


def _unpacked(answer: Any) -> Any:
    return answer.error() if isinstance(answer, worker.Failure) else answer
