"""An *actor*: plays a whole round of one worker's envs into shared memory, without torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rltrain.collecting.rounds import End, RoundPlayer
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import group
from rltrain.envs.vector.worker import Worker, sendable
from rltrain.envs.wrapping import wrapped
from rltrain.errors import RunFailure
from rltrain.spaces.actions import require_a_choice
from rltrain.spaces.observations import MASK, Arrays
from rltrain.system.shared_memory import Address, Layout, rows_of, shared_arrays

if TYPE_CHECKING:  # LLVM's memory is for the actors that need it
    from rltrain.compile.native.portable import PortableFunction

DECISION = "action", "sample", "log_prob"
WANTS_ACTIONS = "wants actions"


@dataclass(frozen=True)
class ActingCode:
    """The trainer's compiled acting function, for all rows. An actor reads only its own.

    So a row is summed in the same order whoever plays it, and a seed has one result.
    """

    function: "PortableFunction"
    own_blocks: dict[int, np.ndarray]  # first values of those that it writes; the rest are weights
    tensors: dict[Any, tuple[int, tuple[int, ...], Any]]  # each one's block, shape and dtype


@dataclass(frozen=True)
class ActorSetup:
    """What an actor is told once.

    The shared arrays are `noise` and the group `round`, which have every step of a round; `step`
    and the groups `state` and `decision`, which say where each env is now; and the `weights`.
    """

    options: EnvOptions
    history: Collection[str]
    instances: int  # of the env, over all actors
    memory: Address
    layout: Layout
    code: ActingCode | None  # without it, the trainer acts whenever an actor asks


@dataclass
class Report:
    """What an actor has played since its last report."""

    ends: list[End]
    first_cost: int | None
    seconds: dict[str, float] = field(default_factory=dict)  # only at the end of the round


class RoundActor:
    """The guest of a `Worker`. It takes over the state of its rows for a round at a time."""

    def __init__(self, worker: Worker, setup: ActorSetup) -> None:
        self._channel, self._first = worker.channel, worker.numbers.start
        self._envs = wrapped(worker.envs, setup.options, setup.history, first_number=self._first)
        self._is_closing = worker.is_closing
        self._reports_at_once = setup.options.restarts > 0  # a crash would lose what is untold
        shared, mine = shared_arrays(setup.memory, setup.layout), (worker.numbers, setup.instances)
        self._columns = rows_of(group(shared, "round"), *mine, axis=1)
        self._state = rows_of(group(shared, "state"), *mine)
        decision = rows_of(group(shared, "decision"), *mine)
        self._decided = tuple(decision[name] for name in DECISION)
        self._noises = rows_of({"noise": shared["noise"]}, *mine, axis=1)["noise"]
        self._step = shared["step"][self._first :].data
        self._player = RoundPlayer(self._envs, self._columns, self._forget)
        self._own = {**self._envs.arrays(), "@episode_start": self._player.episode_start}
        self._carry = np.zeros((self._envs.count, 0))
        self._act = self._ask_the_trainer
        if setup.code:
            self._load(setup.code, group(shared, "weights"), mine)

    def play_round(self, schedule: Sequence[float], failed: tuple[int, list[int]] | None) -> Report:
        """`failed` has the step at which the worker before this one failed, and the new seeds."""
        player, first = self._player, failed[0] if failed else 0
        player.obs = {key: self._own[key] for key in self._envs.observations.parts}
        player.first_cost = None
        self._columns["cost"][first:] = self._columns["score_cost"][first:] = 0.0
        if "present" in self._columns:
            self._columns["present"][first:] = True
        if failed:
            if schedule:
                self._envs.core.advance(schedule[first])
            self._start_anew(*failed)
        else:
            for name, rows in self._own.items():
                rows[:] = self._state[name]
        seconds = player.play(
            range(first + bool(failed), len(self._noises)), self._decide, schedule
        )
        for name, rows in self._own.items():
            self._state[name][:] = rows
        return self._report(seconds)

    def _load(self, code: ActingCode, weights: dict[int, np.ndarray], mine: Any) -> None:
        blocks = weights | {number: block.copy() for number, block in code.own_blocks.items()}
        self._run = code.function.load([blocks[number] for number in sorted(blocks)])
        whole = {
            name: np.ndarray(shape, dtype, blocks[block])
            for name, (block, shape, dtype) in code.tensors.items()
        }
        tensors = rows_of(whole, *mine)
        self._inputs, self._noise = list(group(tensors, "obs").items()), tensors["noise"]
        self._decided = tuple(tensors[name] for name in DECISION)
        if "carry" in tensors:
            self._own["@carry"] = self._carry = tensors["carry"]
        self._act = self._act_here

    def _decide(self, t: int, obs: Arrays) -> Any:
        if self._is_closing[0]:
            raise RunFailure("The run has ended.")
        if self._reports_at_once and (self._player.ends or self._player.first_cost == t - 1):
            assert self._channel
            self._channel.send(self._report({}))
        self._step[0] = t
        return self._act(t, obs)

    def _act_here(self, t: int, obs: Arrays) -> Any:
        if MASK in obs:
            require_a_choice(self._envs.actions, obs[MASK], self._first)
        for key, rows in self._inputs:
            rows[:] = obs[key]
        self._noise[:] = self._noises[t]
        self._run()
        return self._decided

    def _ask_the_trainer(self, t: int, obs: Arrays) -> Any:
        assert self._channel
        for name in (*obs, "@episode_start"):
            self._state[name][:] = self._own[name]
        self._channel.send(WANTS_ACTIONS)
        self._channel.recv()
        return self._decided

    def _forget(self, rows: list[int]) -> None:
        self._carry[rows] = 0.0

    def _start_anew(self, t: int, seeds: list[int]) -> None:
        """Step `t` becomes absent, and the envs go on with new episodes."""
        obs, self._step[0] = self._envs.reset(seeds), t
        self._carry[:] = 0.0
        for column in self._columns.values():
            column[t] = 0
        for key, rows in obs.items():
            self._columns["obs", key][t] = self._columns["next_obs", key][t] = rows
        self._player.ends += [(t, env, None) for env in range(len(seeds))]

    def _report(self, seconds: dict[str, float]) -> Report:
        ends, self._player.ends = self._player.ends, []
        ends = [(t, self._first + e, sendable(x) if isinstance(x, dict) else x) for t, e, x in ends]
        return Report(ends, self._player.first_cost, seconds)
