"""From the `env` section to a vector of envs."""

import math
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from rltrain.config.references import resolved
from rltrain.envs.agents.describing import Game
from rltrain.envs.agents.rows import AgentEnvs
from rltrain.envs.checks.normalizers import check_normalizers
from rltrain.envs.checks.reset_probe import probe
from rltrain.envs.restore.journal import JournaledEnvs, SingleEnvs
from rltrain.envs.single import Wrap, env_makers, make_serial, unwrapped
from rltrain.envs.spec import EnvContext, EnvOptions
from rltrain.envs.vector.atari import AtariEnvs
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.foreign import EnvPool, adapted, autoreset_mode
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.vector.workers import WorkerEnvs
from rltrain.envs.wrappers.action_scale import scaled
from rltrain.envs.wrappers.observations import HistoryEnvs, StackedEnvs, TaskEnvs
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
    helpers: int = 0,
) -> VectorEnv:
    """Make the envs. `device` is for a batched env, and `history` names parts to add.

    `try_first` looks for what would spoil training.
    `trials` settles each `auto` beforehand. Here it means no isolation, and that this process
    steps the envs together with so many `helpers`.
    """
    maker, context = env_makers(options)[0], context or EnvContext()
    envs: VectorEnv
    if maker.atari:  # it stacks its own frames
        arguments = {"kwargs": resolved(options.kwargs, "env.kwargs")}
        envs = AtariEnvs(options.model_copy(update=arguments), available_cores(), wrap)
    elif maker.batched:
        envs = _batched_envs(options, device, notify, try_first, wrap, context)
    else:
        envs = _single_envs(options, notify, wrap, context, helpers)
    game: object = envs.actions
    if isinstance(game, Game):  # it stacks each agent's frames
        envs = _agent_envs(envs, game, options)
    elif named := _keys_for_agents(options):
        envs.close()
        raise BadInput(
            f"{named[0]} is for a PettingZoo env with several agents, but {options.name()} is not "
            "one. Leave it out."
        )
    elif (options.frame_stack or 1) > 1 and not maker.atari:
        envs = StackedEnvs(envs, options.frame_stack or 1, options.frame_padding)
    if options.frame_padding != "reset" and not isinstance(envs, StackedEnvs):
        envs.close()
        raise BadInput(
            "env.frame_padding is for env.frame_stack, and not for Atari or several agents. "
            "Set env.frame_padding=reset."
        )
    envs.actions = scaled(envs.actions, options.action_scale, notify if try_first else ignore)
    return HistoryEnvs(envs, history) if history else envs


def _agent_envs(tables: VectorEnv, game: Game, options: EnvOptions) -> VectorEnv:
    with ExitStack() as cleanup:
        cleanup.callback(tables.close)
        envs = AgentEnvs(tables, game, options)
        cleanup.pop_all()
    return envs


def _keys_for_agents(options: EnvOptions) -> list[str]:
    is_set = {
        "env.opponent": options.opponent,
        "env.learners": options.learners,
        "env.teams": options.teams,
        "env.central_critic": options.central_critic != "auto",
    }
    return [key for key, value in is_set.items() if value]


def _batched_envs(
    options: EnvOptions,
    device: torch.device,
    notify: Notify,
    try_first: bool,
    wrap: Wrap,
    context: EnvContext,
) -> VectorEnv:
    maker = env_makers(options)[0]

    def make(**seed: int) -> Any:
        return maker.make(num_envs=options.num_envs, device=str(device), **seed)

    env = make()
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
        envs = BatchedEnvs(wrap(env), options, context, notify)
        is_sound = envs.absent_rows or getattr(env, "copies_final_obs", False)
        if try_first and options.replay_actions and not is_sound:
            probe(envs)
        cleanup.pop_all()
    return envs


def _single_envs(
    options: EnvOptions, notify: Notify, wrap: Wrap, context: EnvContext, helpers: int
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
    singles: SingleEnvs
    if workers:
        singles = WorkerEnvs(options, count, min(workers, count), notify, context)
    elif helpers:
        singles = WorkerEnvs(options, count, helpers, notify, context, takes_a_share=True)
    else:
        singles = make_serial(options, range(count), notify, wrap, context)
    envs = JournaledEnvs(singles, options.replay_limit if options.replay_actions else 0)
    return TaskEnvs(envs, tasks) if tasks > 1 else envs
