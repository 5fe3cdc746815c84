"""Finds what an env's instances share with each other, and what each keeps between episodes."""

import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple, dataclass, field
from typing import Protocol

import numpy as np

from rltrain.envs.restore.checksums import StateChecksums, differing
from rltrain.envs.vector.interface import Envs, random_actions
from rltrain.errors import RunFailure
from rltrain.spaces.observations import Arrays


class SingleEnvs(Envs, Protocol):
    """Envs whose `reset` starts any episode from its seed, and whose `step` obeys `only`."""

    def checksums(self) -> list[StateChecksums]: ...


Open = Callable[[], SingleEnvs]  # makes one instance

FIRST_SEED = 1
_EARLY = 8  # the step of an episode at which an env's attributes are compared
_NEIGHBOURS_PACE = 3  # its steps for each of ours, so that a shared clock runs out early


@dataclass(frozen=True)
class EnvTraits:
    """What a trial has shown. An env that was not tried has none."""

    shares_state: bool = False  # playing one instance changes the episodes of another
    shares_across_processes: bool = False  # even where each has a process of its own
    only_one: bool = False  # a second instance could not be made
    remembers: list[str] = field(default_factory=list)  # attributes that outlast an episode
    gives_cost: bool = False
    seconds_per_step: float = field(default=0.0, compare=False)

    def allow_neighbours(self) -> bool:
        """Whether several instances in one process play what a single one would."""
        return not (self.shares_state or self.only_one or self.remembers)

    def __or__(self, other: "EnvTraits") -> "EnvTraits":
        """The traits of two tasks together."""
        return EnvTraits(*(a or b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass
class _Episode:
    seen: list[bytes] = field(default_factory=list)  # everything that each step returned
    early_checksums: StateChecksums = field(default_factory=dict)
    gave_cost: bool = False


def try_out(make: Open, steps: int, seconds: float) -> EnvTraits:
    """Play an episode alone, and again beside a second instance, for `steps` at most.

    Each play starts from a new instance, so an env that only remembers does not seem to share.
    """
    with closing(_seeded(make)) as env:
        started = time.monotonic()
        alone = _play(env, steps, started + seconds)
        steps = len(alone.seen) - 1
        pace = (time.monotonic() - started) / steps
        again = _play(env, min(steps, _EARLY))
    with ExitStack() as cleanup:
        env, neighbour = cleanup.enter_context(closing(_seeded(make))), None
        with suppress(RunFailure), keeping_globals():
            neighbour = cleanup.enter_context(closing(make()))
        try:
            beside = _play(env, steps, neighbour=neighbour)
        except RunFailure:
            beside = _Episode(early_checksums=alone.early_checksums)
    shares_state = False
    if neighbour and beside.seen != alone.seen:
        with closing(_seeded(make)) as env:  # unless it does not even repeat itself
            shares_state = _play(env, steps).seen == alone.seen
    # What differs between two new instances, such as a time, is no memory of an episode.
    volatile = differing(alone.early_checksums, beside.early_checksums)
    kept = differing(alone.early_checksums, again.early_checksums)
    remembers = [name for name in kept if name in alone.early_checksums and name not in volatile]
    return EnvTraits(shares_state, False, neighbour is None, remembers, alone.gave_cost, pace)


def _seeded(make: Open) -> SingleEnvs:
    seed_globals(0)
    return make()


def _play(
    env: SingleEnvs, steps: int, deadline: float = np.inf, neighbour: SingleEnvs | None = None
) -> _Episode:
    seed_globals(0)
    episode, generator = _Episode(), np.random.default_rng(0)
    obs, disturb = env.reset([FIRST_SEED]), _disturbing(neighbour)
    episode.seen.append(_as_bytes(obs))
    for step in range(1, steps + 1):
        if neighbour:
            with keeping_globals():  # drawing from those is another fault
                next(disturb, None)
        result = env.step(random_actions(env, obs, generator), only=[0])
        obs, ended = result.obs, bool(result.last_infos)
        episode.seen.append(_as_bytes(result.next_obs) + result.reward.tobytes() + bytes([ended]))
        episode.gave_cost |= result.cost is not None and bool(np.isfinite(result.cost).all())
        last = ended or step == steps or time.monotonic() > deadline
        if step == _EARLY or (last and step < _EARLY):
            (episode.early_checksums,) = env.checksums()
        if last:
            break
    return episode


def _disturbing(neighbour: SingleEnvs | None) -> Iterator[None]:
    """Plays one episode of the neighbour, a few steps at each turn."""
    if neighbour is None:
        return
    obs, generator = neighbour.reset([2]), np.random.default_rng(1)
    while True:
        for _ in range(_NEIGHBOURS_PACE):
            result = neighbour.step(random_actions(neighbour, obs, generator), only=[0])
            obs = result.obs
            if result.last_infos:
                return
        yield


def _as_bytes(obs: Arrays) -> bytes:
    return b"".join(rows.tobytes() for rows in obs.values())


def global_generators() -> str:
    """The state of the generators that an env should not draw from."""
    torch = sys.modules.get("torch")
    return repr(
        [random.getstate(), np.random.get_state(), torch and torch.get_rng_state().tolist()]
    )


def seed_globals(seed: int) -> None:
    """For envs that draw from a global generator. Torch's is seeded only if it is imported."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@contextmanager
def keeping_globals() -> Iterator[None]:
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
