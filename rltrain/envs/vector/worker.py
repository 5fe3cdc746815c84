"""A process that steps some of a run's envs, started by `WorkerEnvs`."""

import mmap
import random
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from rltrain.data.episodes import SUCCESS_KEYS, is_success
from rltrain.envs.single import make_serial
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import CannotRestore, Outcome, allocate_outcome, episode_seed
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import Observations
from rltrain.system.server_process import connect_to_parent
from rltrain.system.shared_memory import Address, map_shared_memory


class SharedArrays:
    """The actions and the outcome of all envs, laid out alike in every process."""

    def __init__(
        self, file: Address, observations: Observations, actions: Actions, count: int
    ) -> None:
        example = actions.random(np.random.default_rng(0), count)
        action_dtype = np.float32 if example.dtype.kind == "f" else np.int64
        self._memory: mmap.mmap | None = None
        for _ in range(2):  # the first pass only finds the size
            self._size = 0
            self.actions = self._zeros(example.shape, action_dtype)
            self.outcome = allocate_outcome(observations, count, self._zeros)
            if self._memory is None:
                self._memory = map_shared_memory(file, self._size)

    def _zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        array = np.ndarray(shape, dtype, self._memory, self._size if self._memory else 0)
        self._size += -(-array.nbytes // 64) * 64
        return array


class _Worker:
    """Each method answers the request of its name."""

    def make(self, path: list[str], options: EnvOptions, numbers: range) -> Any:
        sys.path[:], notices = path, list[str]()
        self._envs, self._numbers = make_serial(options, numbers, notices.append), numbers
        self._wanted = {*SUCCESS_KEYS, *options.log_keys}
        return self._envs.observations, self._envs.actions, notices

    def share(self, memory: Address, count: int) -> None:
        shared = SharedArrays(memory, self._envs.observations, self._envs.actions, count)
        own, whole = slice(self._numbers.start, self._numbers.stop), shared.outcome
        assert whole.cost is not None
        next_obs, obs = ({k: v[own] for k, v in x.items()} for x in (whole.next_obs, whole.obs))
        flags = whole.terminated[own], whole.truncated[own]
        self._envs.write_to(Outcome(next_obs, obs, whole.reward[own], whole.cost[own], *flags, {}))
        self._actions = shared.actions[own]

    def reset(self, keys: Sequence[int]) -> None:
        seed = episode_seed(keys[0]) ^ 0x5EED  # for envs that draw from a global generator
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        self._envs.reset(keys)

    def step(self, only: Sequence[int] | None) -> Any:
        outcome = self._envs.step(self._actions, only)
        infos = {
            self._numbers[env]: {k: _sendable(k, v) for k, v in info.items() if k in self._wanted}
            for env, info in outcome.last_infos.items()
        }
        return infos, outcome.cost is not None

    def own_states(self) -> list[Any]:
        return self._envs.own_states()

    def load_own_states(self, states: Sequence[Any]) -> None:
        self._envs.load_own_states(states)

    def close(self) -> None:
        self._envs.close()


def _sendable(key: str, value: Any) -> Any:
    plain = bool | int | float | np.generic | np.ndarray
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, plain) for item in items):
        return value
    return is_success(value) if key in SUCCESS_KEYS else str(value)


def main(channel: Connection) -> None:
    """Answer the trainer's requests, until it says to close or is gone."""
    worker, request = _Worker(), ""
    while request != "close":
        try:
            request, *arguments = channel.recv()
        except (EOFError, ConnectionError):
            return
        try:
            result = getattr(worker, request)(*arguments)
            if request != "close":  # nobody waits for that answer
                channel.send((result, None))
        except (BadInput, RunFailure, CannotRestore) as error:
            cause = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
            channel.send((None, (type(error), str(error), cause)))
        except Exception:
            kind = CannotRestore if request == "own_states" else RunFailure
            channel.send(
                (None, (kind, f"An env worker failed in {request}", traceback.format_exc()))
            )


if __name__ == "__main__":
    main(connect_to_parent())
