"""From the `env` section to a vector of envs."""

import math
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from rltrain.config.references import resolved
from rltrain.envs.checks.normalizers import check_normalizers
from rltrain.envs.checks.reset_probe import probe
from rltrain.envs.checks.worker_count import Helpers
from rltrain.envs.restarts import Restarts
from rltrain.envs.restore.journal import JournaledEnvs
from rltrain.envs.simulators.interface import Simulator
from rltrain.envs.single import Wrap, env_makers, make_serial, unwrapped
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.atari import AtariEnvs
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.foreign import EnvPool, adapted, autoreset_mode
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.vector.restarting_rows import RestartingRows
from rltrain.envs.vector.workers import WorkerEnvs
from rltrain.envs.wrapping import wrapped
from rltrain.errors import BadInput, Notify, ignore
from rltrain.runtime.ranks import available_cores


def make_envs(
    options: EnvOptions,
    device: torch.device,
    history: Collection[str] = (),
    notify: Notify = ignore,
    try_first: bool = False,
    wrap: Wrap = unwrapped,
    context: EnvContext | None = None,
    helpers: Helpers | None = None,
    restarts: Restarts | None = None,
) -> VectorEnv:
    """Make the envs. `device` is for a batched env, and `history` names parts to add.

    `try_first` looks for what would spoil training. `env.restarts` applies only with `restarts`.
    `trials` settles each `auto` beforehand. Here it means no isolation, and any `helpers`.
    """
    maker, context = env_makers(options)[0], context or EnvContext()
    options = options if restarts else options.model_copy(update={"restarts": 0})
    envs: VectorEnv
    if maker.atari:
        if options.restarts:
            raise BadInput("Atari's vector env cannot make one game anew. Leave env.restarts out.")
        arguments = {"kwargs": resolved(options.kwargs, "env.kwargs")}
        envs = AtariEnvs(options.model_copy(update=arguments), available_cores(), wrap)
        options = options.model_copy(update={"frame_stack": None})  # it stacks its own frames
    elif maker.batched:
        envs = _batched_envs(options, device, notify, try_first, wrap, context, restarts)
    else:
        envs = _single_envs(options, notify, wrap, context, helpers, restarts)
    with ExitStack() as cleanup:
        cleanup.callback(envs.close)
        envs = wrapped(envs, options, history, notify if try_first else ignore)
        cleanup.pop_all()
    return envs


def _batched_envs(
    options: EnvOptions,
    device: torch.device,
    notify: Notify,
    try_first: bool,
    wrap: Wrap,
    context: EnvContext,
    restarts: Restarts | None,
) -> VectorEnv:
    maker = env_makers(options)[0]

    def make(**seed: int) -> Any:
        return maker.make(num_envs=options.num_envs, device=str(device), **seed)

    first_seed = next(iter(context.first_seeds), 0) % 2**31
    env = make(seed=first_seed) if maker.is_simulator and maker.takes_seed() else make()
    with ExitStack() as cleanup:
        cleanup.callback(getattr(env, "close", lambda: None))
        check_normalizers(env, options, notify)
        if options.adapt_same_step or autoreset_mode(env) != AutoresetMode.SAME_STEP:
            env = adapted(env, (lambda seed: make(seed=seed)) if maker.takes_seed() else None)
        if isinstance(env, EnvPool) and env.ignores_seeds:
            notify(
                "EnvPool takes its seed only when it is made, so every run and evaluation gets the "
                "same starts. Let the factory take `seed`, and leave that out of env.kwargs."
            )
        if restarts and options.restarts:
            envs: BatchedEnvs = RestartingRows(env, options, context, notify, restarts)
        else:
            envs = BatchedEnvs(wrap(env), options, context, notify)
        is_sound = envs.resets_late or getattr(env, "copies_final_obs", False)
        is_probed = try_first and options.replay_actions and not is_sound
        if not is_probed or isinstance(env, Simulator) or probe(envs) or wrap is not unwrapped:
            cleanup.pop_all()
            return envs
    return _batched_envs(options, device, notify, False, wrap, context, restarts)  # a fresh one


def _single_envs(
    options: EnvOptions,
    notify: Notify,
    wrap: Wrap,
    context: EnvContext,
    helpers: Helpers | None,
    restarts: Restarts | None,
) -> VectorEnv:
    tasks = len(options.specs())
    count = math.ceil(options.num_envs / tasks) * tasks
    if count != options.num_envs:
        notify(f"env.num_envs is raised to {count}, so that each task has as many.")
    workers = 0 if options.workers == "auto" else options.workers
    if workers > count:
        notify(f"env.workers is cut to {count}, the number of envs.")
    if options.isolate is True:
        if options.workers != "auto" and workers < count:
            notify(f"env.workers is raised to {count}, so that each env has a process of its own.")
        workers = count
    elif options.restarts and not workers:
        if options.workers != "auto":
            raise BadInput(
                "env.restarts needs the envs in workers, where one that fails can be ended. "
                "Leave out env.workers=0."
            )
        workers = count
    if workers:
        return WorkerEnvs(options, count, min(workers, count), notify, context, restarts)
    if helpers and helpers.workers:
        return WorkerEnvs(
            options, count, helpers.workers, notify, context, None, helpers.with_trainer
        )
    return JournaledEnvs(make_serial(options, range(count), notify, wrap, context), options)
