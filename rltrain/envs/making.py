"""From the `env` section to a vector of envs."""

import math
from collections.abc import Callable, Collection

import torch

from rltrain.envs.checks.reset_probe import probe
from rltrain.envs.restore.journal import JournaledEnvs, SingleEnvs
from rltrain.envs.single import Wrap, env_makers, make_serial, unwrapped
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.atari import AtariEnvs
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.vector.workers import WorkerEnvs
from rltrain.envs.wrappers.history import HistoryEnvs
from rltrain.envs.wrappers.stacking import StackedEnvs
from rltrain.envs.wrappers.tasks import TaskEnvs
from rltrain.runtime.cores import available_cores

Notify = Callable[[str], None]


def make_envs(
    options: EnvOptions,
    device: torch.device,
    history: Collection[str] = (),
    notify: Notify = lambda notice: None,
    try_first: bool = False,
    wrap: Wrap = unwrapped,
) -> VectorEnv:
    """`device` and `try_first` are for a batched env. `history` holds keys of parts to add.

    Here `env.workers=auto` means none: `trials.worker_count` settles it for training.
    """
    maker = env_makers(options)[0]
    envs: VectorEnv
    if maker.atari:  # it stacks its own frames
        envs = AtariEnvs(options, available_cores(), wrap)
    elif maker.batched:
        env = wrap(maker.make(num_envs=options.num_envs, device=str(device)))
        reading = options.cost_key, options.privileged, options.action_mask
        envs = batched = BatchedEnvs(env, options.num_envs, *reading, notify)
        if try_first and options.replay_actions:
            probe(batched)
    else:
        envs = _single_envs(options, notify, wrap)
    if (options.frame_stack or 1) > 1 and not maker.atari:
        envs = StackedEnvs(envs, options.frame_stack or 1)
    return HistoryEnvs(envs, history) if history else envs


def _single_envs(options: EnvOptions, notify: Notify, wrap: Wrap) -> VectorEnv:
    tasks = len(options.specs())
    count = math.ceil(options.num_envs / tasks) * tasks
    if count != options.num_envs:
        notify(f"env.num_envs is raised to {count}, so that each task has as many.")
    workers = 0 if options.workers == "auto" else options.workers
    if workers > count:
        notify(f"env.workers is cut to {count}, the number of envs.")
    singles: SingleEnvs
    if workers:
        singles = WorkerEnvs(options, count, min(workers, count), notify)
    else:
        singles = make_serial(options, range(count), notify, wrap)
    envs = JournaledEnvs(singles, options.replay_limit if options.replay_actions else 0)
    return TaskEnvs(envs, tasks) if tasks > 1 else envs
