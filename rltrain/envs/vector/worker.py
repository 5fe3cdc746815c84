"""A process that steps some of a run's envs, started by `WorkerEnvs`. It does not import torch."""

import importlib
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from rltrain.data.episodes import FIELDS, SCALE, SUCCESS_KEYS, is_success
from rltrain.envs.checks.traits import FIRST_SEED, EnvTraits, seed_globals, try_out
from rltrain.envs.restore.checksums import StateChecksums
from rltrain.envs.restore.journal import JournaledEnvs
from rltrain.envs.sending import unpack_definitions
from rltrain.envs.single import make_serial
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.interface import CannotRestore, episode_seed, step_layout
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import Observations
from rltrain.system.server_process import connect_to_parent
from rltrain.system.shared_memory import Address, Layout, rows_of, shared_arrays


def worker_layout(observations: Observations, actions: Actions, count: int) -> Layout:
    """The arrays that the trainer shares with its workers.

    A worker counts its steps and resets in the `pulse` of its first env, to show that it lives.
    """
    example = actions.random(np.random.default_rng(0), count)
    own = {
        "actions": (example.shape, np.float32 if example.dtype.kind == "f" else np.int64),
        "pulse": ((count,), np.int64),
        "is_closing": ((count,), bool),  # ends a round that is under way
    }
    return step_layout(observations, count) | own


class ErrorInWorker(Exception):
    """Its message is the traceback from the other process."""


@dataclass(frozen=True)
class Failure:
    """An error, in a form that survives pickling."""

    kind: type[Exception]
    message: str
    traceback: str

    def error(self) -> Exception:
        error = self.kind(self.message)
        error.__cause__ = ErrorInWorker(f"\n{self.traceback.rstrip()}") if self.traceback else None
        return error


class Worker:
    """Each method answers the request of its name, and so does each of its `guest`."""

    def __init__(self, channel: Connection | None) -> None:
        """Without a `channel` it works in the trainer's process, and leaves its globals alone."""
        self.channel, self._lifetime = channel, ExitStack()
        self.guest: Any = None

    def answer(self, request: str, *arguments: Any) -> Any:
        """The result of a request, or else its `Failure`."""
        try:
            return getattr(self if hasattr(self, request) else self.guest, request)(*arguments)
        except (BadInput, RunFailure, CannotRestore) as error:
            cause = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
            return Failure(type(error), str(error), cause)
        except Exception:
            return _unexpected(request)

    def prepare(self, path: list[str], definitions: bytes) -> None:
        if self.channel:
            sys.path[:] = path
            unpack_definitions(definitions, self._lifetime)

    def try_out(self, options: EnvOptions, task: int, steps: int, seconds: float) -> EnvTraits:
        first = EnvContext(first_seeds=[FIRST_SEED] * (task + 1), progress=0.0)
        numbers = range(task, task + 1)
        return try_out(lambda: make_serial(options, numbers, context=first), steps, seconds)

    def make(self, options: EnvOptions, numbers: range, context: EnvContext) -> Any:
        if context.first_seeds:
            self._seed_globals_by(context.first_seeds[numbers[0]])
        notices = list[str]()
        self._serial = make_serial(options, numbers, notices.append, context=context)
        self.envs, self.numbers = JournaledEnvs(self._serial, options), numbers
        return self.envs.observations, self.envs.actions, notices

    def share(self, memory: Address, count: int) -> None:
        layout = worker_layout(self.envs.observations, self.envs.actions, count)
        own = rows_of(shared_arrays(memory, layout), self.numbers, count)
        self._serial.write_to(own)
        self._actions, self.is_closing = own["actions"], own["is_closing"].data

    def host(self, make_guest: Callable[..., object], *arguments: Any) -> None:
        """Make an object that works on the envs here, such as one that plays whole rounds."""
        self.guest = make_guest(self, *arguments)

    def reset(self, seeds: Sequence[int], progress: float) -> None:
        self._seed_globals_by(seeds[0])
        self.envs.advance(progress)
        self.envs.reset(seeds)

    def step(self, only: Sequence[int] | None, progress: float) -> Any:
        self.envs.advance(progress)
        result = self.envs.step(self._actions, only)
        infos = {self.numbers[env]: sendable(info) for env, info in result.last_infos.items()}
        return infos, result.cost is not None

    def state_dict(self) -> dict[str, Any]:
        return self.envs.state_dict()

    def restore(self, state: dict[str, Any]) -> str | None:
        self._seed_globals_by(state["keys"][0])
        self.envs.restore(state)
        return self.envs.doubt

    def checksums(self) -> list[StateChecksums]:
        return self._serial.checksums()

    def rewind(self) -> None:
        self.envs.rewind()

    def close(self) -> None:
        self.envs.close()

    def _seed_globals_by(self, key: int) -> None:
        if self.channel:
            seed_globals(episode_seed(key) ^ 0x5EED)


def sendable(info: dict[str, Any]) -> dict[str, Any]:
    """What the trainer reads of an episode's last info. The rest may not survive pickling."""
    successes = {key: is_success(info[key]) for key in SUCCESS_KEYS if key in info}
    return successes | {key: info[key] for key in (FIELDS, SCALE) if key in info}


def _unexpected(request: str) -> Failure:
    kind = CannotRestore if request == "state_dict" else RunFailure
    return Failure(kind, f"An env worker failed in {request}", traceback.format_exc())


def main(channel: Connection) -> None:
    """Answer the trainer's requests, until it says to close or is gone."""
    worker = Worker(channel)
    with suppress(EOFError, ConnectionError):  # a stop may close the channel before an answer
        while (request := channel.recv())[0] != "close":  # nobody waits for that answer
            answer = worker.answer(*request)
            try:
                channel.send(answer)
            except Exception:  # a result may not survive pickling
                channel.send(_unexpected(request[0]))
    worker.answer("close")


if __name__ == "__main__":
    # By its true name, so that the trainer can find the classes of what it is sent.
    importlib.import_module("rltrain.envs.vector.worker").main(connect_to_parent())
