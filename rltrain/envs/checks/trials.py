"""Short trials with random actions, which settle a question before training starts."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rltrain.envs.agents.rows import instances_in
from rltrain.envs.checks.traits import FIRST_SEED, EnvTraits, try_out
from rltrain.envs.single import env_makers
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.interface import VectorEnv, random_actions
from rltrain.envs.vector.workers import WorkerEnvs, ask_a_spare_worker
from rltrain.errors import BadInput, RunFailure, ignore, suggest


def traits_of(options: EnvOptions, steps: int = 64, seconds: float = 2.0) -> EnvTraits:
    """Try each of a user's single envs in a spare process, which leaves no trace in this one.

    A trial that fails shows nothing: the run itself then meets that fault, and reports it.
    """
    makers, ids = env_makers(options), [spec.id for spec in options.specs()]
    found = EnvTraits()
    for task in map(ids.index, options.ids()):
        if makers[task].batched or makers[task].atari or makers[task].stock:
            continue
        own = ask_a_spare_worker(options, "try_out", options, task, steps, seconds) or EnvTraits()
        if own.shares_state:
            alone = options.model_copy(update={"tasks": options.tasks[task : task + 1]})
            own = replace(own, shares_across_processes=_shares_apart(alone, steps, seconds))
        found |= own
    return found


def _shares_apart(options: EnvOptions, steps: int, seconds: float) -> bool:
    """Whether two instances disturb each other even from processes of their own."""

    def instance() -> WorkerEnvs:
        return WorkerEnvs(options, 1, 1, ignore, EnvContext([FIRST_SEED], progress=0.0))

    with suppress(BadInput, RunFailure):
        return try_out(instance, steps, seconds).shares_state
    return False


def require_cost(envs: VectorEnv, options: EnvOptions, seeds: Sequence[int] = ()) -> None:
    """Raise `BadInput` unless the env gives a cost. Some do only when there is one, so play on."""
    generator, deadline = np.random.default_rng(0), time.monotonic() + 5
    rewind = envs.core.rewind if isinstance(envs.core, BatchedEnvs) else lambda: None
    rewind()  # notes the state of its curriculum, to go back to
    obs = envs.reset(seeds[: instances_in(envs)] or range(instances_in(envs)))
    keys, key = set[str](), options.cost_key
    for _ in range(1_000 if options.replay_actions else 1):
        try:
            result = envs.step(random_actions(envs, obs, generator))
        except RunFailure as error:
            if error.__cause__:  # the env itself raised
                raise
            raise BadInput(str(error)) from None
        if result.cost is not None:
            if np.isfinite(result.cost).all():
                rewind()
                return
            raise BadInput(f"The env's info[{key!r}] should be a finite number at every step.")
        obs = result.obs
        keys.update(*result.last_infos.values())
        if time.monotonic() > deadline:
            break
    raise BadInput(
        f"algo.cost_limit needs a cost, but the env gives no info[{key!r}]. Report it at every "
        "step, or name another info key with env.cost_key. "
        + (suggest(key, map(str, keys)) if keys else "")
    )
