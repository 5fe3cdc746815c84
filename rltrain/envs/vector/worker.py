"""A process that steps some of a run's envs, started by `WorkerEnvs`."""

import mmap
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from rltrain.data.episodes import FIELDS, SUCCESS_KEYS, is_success
from rltrain.envs.checks.traits import FIRST_SEED, EnvTraits, seed_globals, try_out
from rltrain.envs.restore.checksums import StateChecksums
from rltrain.envs.sending import unpack_definitions
from rltrain.envs.single import make_serial
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.interface import (
    CannotRestore,
    StepResult,
    allocate_step_result,
    episode_seed,
)
from rltrain.errors import BadInput, RunFailure, ignore
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import Observations
from rltrain.system.server_process import connect_to_parent
from rltrain.system.shared_memory import Address, map_shared_memory


class SharedArrays:
    """The actions and the result of all envs, laid out alike in every process."""

    def __init__(
        self, file: Address, observations: Observations, actions: Actions, count: int
    ) -> None:
        example = actions.random(np.random.default_rng(0), count)
        action_dtype = np.float32 if example.dtype.kind == "f" else np.int64
        self._memory: mmap.mmap | None = None
        for _ in range(2):  # the first pass only finds the size
            self._size = 0
            self.actions = self._zeros(example.shape, action_dtype)
            self.result = allocate_step_result(observations, count, self._zeros)
            if self._memory is None:
                self._memory = map_shared_memory(file, self._size)

    def _zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        array = np.ndarray(shape, dtype, self._memory, self._size if self._memory else 0)
        self._size += -(-array.nbytes // 64) * 64
        return array


Failure = tuple[type[Exception], str, str]  # the error to raise, its message and a traceback


class Worker:
    """Each method answers the request of its name."""

    def __init__(self, is_apart: bool = True) -> None:
        """One that is not apart works in the trainer's process, and leaves its globals alone."""
        self._lifetime, self._is_apart = ExitStack(), is_apart

    def answer(self, request: str, *arguments: Any) -> tuple[Any, Failure | None]:
        """The result of a request, or else its failure."""
        try:
            return getattr(self, request)(*arguments), None
        except (BadInput, RunFailure, CannotRestore) as error:
            cause = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
            return None, (type(error), str(error), cause)
        except Exception:
            return None, _unexpected(request)

    def prepare(self, path: list[str], definitions: bytes) -> None:
        if self._is_apart:
            sys.path[:] = path
            unpack_definitions(definitions, self._lifetime)

    def try_out(self, options: EnvOptions, task: int, steps: int, seconds: float) -> EnvTraits:
        def instance() -> Any:
            return make_serial(options, range(task, task + 1), ignore, context=first)

        first = EnvContext(first_seeds=[FIRST_SEED] * (task + 1), progress=0.0)
        return try_out(instance, steps, seconds)

    def make(self, options: EnvOptions, numbers: range, context: EnvContext) -> Any:
        if context.first_seeds:
            self._seed_globals_by(context.first_seeds[numbers[0]])
        notices = list[str]()
        self._envs, self._numbers = (
            make_serial(options, numbers, notices.append, context=context),
            numbers,
        )
        return self._envs.observations, self._envs.actions, notices

    def share(self, memory: Address, count: int) -> None:
        shared = SharedArrays(memory, self._envs.observations, self._envs.actions, count)
        own, whole = slice(self._numbers.start, self._numbers.stop), shared.result
        assert whole.cost is not None
        next_obs, obs = ({k: v[own] for k, v in x.items()} for x in (whole.next_obs, whole.obs))
        flags = whole.terminated[own], whole.truncated[own]
        self._envs.write_to(
            StepResult(next_obs, obs, whole.reward[own], whole.cost[own], *flags, {})
        )
        self._actions = shared.actions[own]

    def reset(self, keys: Sequence[int], progress: Sequence[float]) -> None:
        if keys:
            self._seed_globals_by(keys[0])
            self._envs.reset(keys, progress)

    def step(self, only: Sequence[int] | None, progress: float) -> Any:
        self._envs.progress = progress
        result = self._envs.step(self._actions, only)
        infos = {self._numbers[env]: _sendable(info) for env, info in result.last_infos.items()}
        return infos, result.cost is not None

    def own_states(self) -> list[Any]:
        return self._envs.own_states()

    def load_own_states(self, states: Sequence[Any]) -> None:
        self._envs.load_own_states(states)

    def checksums(self) -> list[StateChecksums]:
        return self._envs.checksums()

    def rewind(self) -> None:
        self._envs.rewind()

    def close(self) -> None:
        self._envs.close()

    def _seed_globals_by(self, key: int) -> None:
        if self._is_apart:
            seed_globals(episode_seed(key) ^ 0x5EED)


def _unexpected(request: str) -> Failure:
    kind = CannotRestore if request == "own_states" else RunFailure
    return kind, f"An env worker failed in {request}", traceback.format_exc()


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    """What the trainer reads of an episode's last info. The rest may not survive pickling."""
    successes = {key: is_success(info[key]) for key in SUCCESS_KEYS if key in info}
    return successes | {FIELDS: info.get(FIELDS, {})}


def main(channel: Connection) -> None:
    """Answer the trainer's requests, until it says to close or is gone."""
    worker = Worker()
    with suppress(EOFError, ConnectionError):  # a stop may close the channel before an answer
        while True:
            request, *arguments = channel.recv()
            answer = worker.answer(request, *arguments)
            if request == "close":  # nobody waits for that answer
                return
            try:
                channel.send(answer)
            except Exception:  # a result may not survive pickling
                channel.send((None, _unexpected(request)))


if __name__ == "__main__":
    main(connect_to_parent())
