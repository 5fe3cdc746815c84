"""What `env.workers=auto` becomes. It times a spare env, and its choice changes no result."""

import math
import sys
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rltrain.envs.checks.traits import EnvTraits, global_generators, keeping_globals
from rltrain.envs.finding import is_in_process_only
from rltrain.envs.single import env_makers, make_serial
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import random_actions
from rltrain.errors import EnvFailure
from rltrain.system.resources import free_memory

_FEWEST_STEPS = 20_000  # a shorter run is not even timed, unless a trial has found its env slow
# The seconds that workers have to save: in the run, to repay their start, and in each meeting.
_WORTH_STARTING, _WORTH_MEETING = 1.0, 300e-6
_MOSTLY_WAITS = 0.5  # the share of a step that it computes
_SHORTEST_WAIT = 0.05 if sys.platform == "win32" else 0.0  # seconds of timing that show a wait
_MOST_WORKERS, _BYTES_OF_A_WORKER = 128, 150 * 2**20


@dataclass(frozen=True)
class Helpers:
    workers: int = 0
    with_trainer: bool = False  # which then plays a share of the envs too


@dataclass(frozen=True)
class Workload:
    """What a run asks of its envs."""

    steps: int
    steps_between_meetings: int  # of each env: a round, or 1 where the trainer has to act
    overlaps: bool  # the trainer learns meanwhile, so it plays no share


@dataclass(frozen=True)
class Pace:
    seconds: float  # of a step
    computing: float  # the share of that on a core. For the rest the env waits, as for a server
    shows_images: bool


def helpers_for(options: EnvOptions, work: Workload, traits: EnvTraits, cores: int) -> Helpers:
    maker = env_makers(options)[0]
    if maker.batched or maker.atari or any(map(is_in_process_only, options.ids())):
        return Helpers()
    is_short = work.steps < _FEWEST_STEPS and work.steps * traits.seconds_per_step < _WORTH_STARTING
    # An env with side effects is not tried out.
    if is_short or not options.replay_actions or (options.num_envs == 1 and not work.overlaps):
        return Helpers()
    with keeping_globals():
        before, pace = global_generators(), _pace(options)
        if pace is None or global_generators() != before:  # its results would depend on the choice
            return Helpers()
    return choose(pace, work, options.num_envs, cores)


def choose(pace: Pace, work: Workload, envs: int, cores: int) -> Helpers:
    """A process for each core, or as many as keep the cores busy, if they save enough time."""
    if pace.computing < _MOSTLY_WAITS:
        fitting = min(_MOST_WORKERS, free_memory() // 2 // _BYTES_OF_A_WORKER)
        helpers = Helpers(min(envs, fitting, math.ceil(cores / max(pace.computing, 1e-3))))
    elif work.overlaps:
        helpers = Helpers(min(envs, cores - 1))
    else:
        helpers = Helpers(min(envs, cores) - 1, with_trainer=True)
    if not helpers.workers:
        return Helpers()
    share = 0 if work.overlaps else 1 / (helpers.workers + helpers.with_trainer)
    saved = pace.seconds * (1 - share)  # for each step of an env
    meeting = envs * (1 if pace.shows_images else work.steps_between_meetings)
    pays = saved * work.steps >= _WORTH_STARTING and saved * meeting >= _WORTH_MEETING
    return helpers if pays else Helpers()


def _pace(options: EnvOptions) -> Pace | None:
    """None if the env fails. Medians count resets and a busy machine little."""
    generator, times = np.random.default_rng(0), list[tuple[float, float]]()
    with closing(make_serial(options, range(1))) as envs:
        try:
            obs = envs.reset([0])
            while len(times) < 30 and sum(seconds for seconds, _ in times) < 0.2:
                actions = random_actions(envs, obs, generator)
                started, used = time.perf_counter(), time.process_time()
                obs = envs.step(actions).obs
                times.append((time.perf_counter() - started, time.process_time() - used))
        except EnvFailure:
            return None
    seconds, on_a_core = np.median(times, axis=0).tolist()
    # Windows counts a core's time in ticks of 16 ms, which only a mean can see through.
    whole, used = np.sum(times, axis=0).tolist()
    computing = max(on_a_core / seconds, used / whole) if whole > _SHORTEST_WAIT else 1.0
    shows_images = any(part.kind == "image" for part in envs.observations.parts.values())
    return Pace(seconds, computing, shows_images)
