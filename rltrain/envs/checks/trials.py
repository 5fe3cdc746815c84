"""Short trials with random actions, which settle a question before training starts."""

import random
import time
from contextlib import closing

import numpy as np
import torch

from rltrain.envs.finding import is_in_process_only
from rltrain.envs.single import env_makers, make_serial
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import VectorEnv, random_actions
from rltrain.errors import BadInput, RunFailure, suggest

_FEWEST_STEPS = 20_000  # a shorter run is over before workers have paid for their start
# A round trip to the workers takes about a tenth of a millisecond.
_SLOW_VECTOR_STEP, _SLOW_ENV_STEP, _WORTH_STARTING = 600e-6, 50e-6, 10.0  # seconds


def worker_count(options: EnvOptions, steps: int, cores: int) -> int:
    """What `env.workers=auto` becomes. The choice changes no result."""
    maker = env_makers(options)[0]
    possible = not (maker.batched or maker.atari)
    possible &= not any(map(is_in_process_only, options.ids()))
    # An env with side effects is not tried out.
    if not (possible and options.replay_actions) or min(cores, options.num_envs) < 2:
        return 0
    if steps < _FEWEST_STEPS:
        return 0
    before = global_generators()
    seconds = _seconds_per_step(options)
    if global_generators() != before:  # its results would depend on the choice
        return 0
    slow = seconds >= max(_SLOW_ENV_STEP, _SLOW_VECTOR_STEP / options.num_envs)
    return min(cores, options.num_envs) if slow and seconds * steps >= _WORTH_STARTING else 0


def require_cost(envs: VectorEnv, options: EnvOptions) -> None:
    """Some envs report a cost only when there is one, so this looks at more than one step."""
    generator, deadline = np.random.default_rng(0), time.monotonic() + 5
    obs, keys, key = envs.reset(range(envs.count)), set[str](), options.cost_key
    for _ in range(1_000 if options.replay_actions else 1):
        try:
            outcome = envs.step(random_actions(envs, obs, generator))
        except RunFailure as error:
            if error.__cause__:  # the env itself raised
                raise
            raise BadInput(str(error)) from None
        if outcome.cost is not None:
            if np.isfinite(outcome.cost).all():
                return
            raise BadInput(f"The env's info[{key!r}] should be a finite number at every step.")
        obs = outcome.obs
        keys.update(*outcome.last_infos.values())
        if time.monotonic() > deadline:
            break
    raise BadInput(
        f"algo.cost_limit needs a cost, but the env gives no info[{key!r}]. Report it at every "
        "step, or name another info key with env.cost_key. "
        + (suggest(key, map(str, keys)) if keys else "")
    )


def _seconds_per_step(options: EnvOptions) -> float:
    """The median, so that resets and a busy machine count little."""
    with closing(make_serial(options, range(1), lambda notice: None)) as envs:
        generator, obs, times = np.random.default_rng(0), envs.reset([0]), list[float]()
        while len(times) < 30 and sum(times) < 0.2:
            actions, started = random_actions(envs, obs, generator), time.perf_counter()
            obs = envs.step(actions).obs
            times.append(time.perf_counter() - started)
    return float(np.median(times))


def global_generators() -> str:
    return repr([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])
