"""Builds a trainer from a config."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rltrain.algorithms.interface import Algorithm, Setup
from rltrain.compile.compiler import Compiler
from rltrain.data.episodes import EpisodeTally
from rltrain.envs.cameras import filmed_envs
from rltrain.envs.checks import trials
from rltrain.envs.making import make_envs
from rltrain.envs.single import env_makers
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import BadInput
from rltrain.networks.actor_critic import Architecture, Model
from rltrain.networks.layers import use_bf16
from rltrain.networks.user_modules import UserModule
from rltrain.policy.files import snapshot
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.runs.records import NoRecords, Records
from rltrain.runs.terminal import Terminal
from rltrain.runtime import devices, ranks
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.transfer import Replica
from rltrain.training.acting import Acting
from rltrain.training.collector import Collector
from rltrain.training.config import Config
from rltrain.training.evaluation import Evaluator, is_deterministic
from rltrain.training.filming import Filming
from rltrain.training.monitor import Monitor
from rltrain.training.scoreboard import Scoreboard
from rltrain.training.trainer import Trainer


@contextmanager
def _refusing_what_does_not_fit() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or "allocate" in str(error)):
            raise
        raise BadInput(
            "The run does not fit in memory. Lower network.hidden, env.num_envs, "
            "algo.rollout_steps or algo.batch_size."
        ) from None


@dataclass(frozen=True)
class Built:
    trainer: Trainer
    compiler: Compiler  # holds the trainer's steps, not yet compiled
    training: torch.device
    inference: torch.device
    threads: int
    workers: int
    precision: str
    banner_rows: dict[str, str]


@_refusing_what_does_not_fit()
def build(
    config: Config,
    folder: RunFolder,
    terminal: Terminal,
    cleanup: ExitStack,
    earlier: Mapping[str, Any],
) -> Built:
    """`earlier` holds what each `auto` became before a resume."""
    run, seeds, compiler = config.run, Seeds(config.run.seed, ranks.number()), Compiler()
    device = devices.reusing(run.device, earlier)
    training = devices.training_device(device)
    precision = devices.precision(device, training)
    env_device = devices.env_device(device, training)
    devices.set_gpu_arithmetic(precision)
    if training.type == "cuda" and ranks.count() > 1:
        torch.cuda.set_device(training)  # NCCL works on the current device

    seeds.seed_globals()
    envs, workers = _training_envs(config, _workers(config, earlier), env_device, terminal)
    cleanup.callback(envs.close)
    if config.algo.limit():
        trials.require_cost(envs, run.env)

    checkpoints, algorithm_rows = Checkpoints(folder.path, run.checkpoint), dict[str, str]()
    setup = Setup(
        observations=envs.observations,
        actions=envs.actions,
        num_envs=envs.count,
        steps=run.steps,
        network=run.network,
        device=training,
        bf16=precision == "bf16",
        seeds=seeds,
        compiler=compiler,
        notify=terminal.notify,
        describe=algorithm_rows.__setitem__,
        # A run that has a checkpoint no longer needs that file.
        init_from=Path(run.init_from) if run.init_from and not checkpoints.exist() else None,
    )
    cleanup.callback(torch.set_num_threads, torch.get_num_threads())
    algorithm = _algorithm(config, setup)
    model = algorithm.model

    threads = devices.thread_count(device, training, _size(model) * config.algo.batch_size)
    torch.set_num_threads(threads)
    inference = devices.inference_device(device, training, _size(model.actor) * envs.count)
    if envs.device is not None:  # its tensors stay where they are
        inference = env_device
    replica = Replica(model.actor, training, inference)
    if inference.type != training.type:  # a CPU may have to emulate it
        use_bf16(replica.module, False)

    eval_envs, evaluator, filming = None, None, None
    deterministic = is_deterministic(run.eval.deterministic, bool(config.algo.limit()))
    if run.eval.episodes:
        most = max(run.eval.episodes, run.eval.final_episodes)
        eval_envs = evaluation_envs(config.eval_env, most, model.architecture, env_device, cleanup)
        acting = Acting(replica.module, eval_envs, inference)
        scoring = deterministic, run.eval.length_cap, config.algo.limit()
        evaluator = Evaluator(eval_envs, acting, seeds, *scoring, terminal.notify)
    if run.eval.video:
        filmed, cameras = filmed_envs(config.eval_env, run.network.history())
        cleanup.callback(filmed.close)
        playing = replica.module, inference, seeds, deterministic
        filming = Filming(filmed, cameras, *playing, run.eval.video_seconds)

    round_steps = config.algo.rollout_steps * envs.count * ranks.count()
    # Random warm-up steps have no features, and on another device they would have to cross.
    has_features = inference == training and not algorithm.exploration.warmup_steps
    keep_features = has_features and model.architecture.critic_reads_only_features()
    acting = Acting(replica.module, envs, inference, compiler, keep_features)
    tally = EpisodeTally(envs.count, envs.observations.tasks(), config.algo.gamma, run.env.log_keys)
    trainer = Trainer(
        steps=math.ceil(run.steps / round_steps) * round_steps,
        log_every=run.log.every,
        eval=run.eval,
        collector=Collector(
            envs, acting, algorithm.exploration, tally, seeds, config.algo.rollout_steps, training
        ),
        algorithm=algorithm,
        replica=replica,
        evaluator=evaluator,
        filming=filming,
        monitor=Monitor(Records(folder.path) if ranks.leads() else NoRecords(), terminal, run.env),
        scoreboard=_scoreboard(config, folder, model, deterministic),
        checkpoints=checkpoints,
        folder=folder,
        acting_threads=devices.acting_threads(threads, envs.count * env_makers(run.env)[0].atari),
    )
    rows = _env_rows(run.env, envs, workers, eval_envs) | algorithm_rows
    return Built(trainer, compiler, training, inference, threads, workers, precision, rows)


def evaluation_envs(
    options: EnvOptions,
    episodes: int,
    architecture: Architecture,
    device: torch.device,
    cleanup: ExitStack,
) -> VectorEnv:
    options = options.model_copy(update={"num_envs": min(options.num_envs, episodes)})
    envs = cleanup.enter_context(
        closing(make_envs(options, device, architecture.network.history()))
    )
    require_same_spaces(envs, architecture)
    return envs


def require_same_spaces(envs: VectorEnv, architecture: Architecture) -> None:
    if (envs.observations, envs.actions) != (architecture.observations, architecture.actions):
        raise BadInput(
            f"The policy maps {architecture.observations} to {architecture.actions}, but the "
            f"evaluation env has {envs.observations} and {envs.actions}. "
            "Evaluate on an env with the same spaces."
        )


def _training_envs(
    config: Config, workers: int, device: torch.device, terminal: Terminal
) -> tuple[VectorEnv, int]:
    options, history = config.run.env, config.run.network.history()
    try:
        own = options.model_copy(update={"workers": workers})
        return make_envs(own, device, history, terminal.notify, try_first=True), workers
    except BadInput:  # a worker lacks an id that the caller's script has registered
        if not (workers and options.workers == "auto"):
            raise
    return _training_envs(config, 0, device, terminal)


def _workers(config: Config, earlier: Mapping[str, Any]) -> int:
    env, cores = config.run.env, devices.cores_of_rank()
    if env.workers != "auto":
        return env.workers
    if earlier.get("workers", cores + 1) <= cores:
        return earlier["workers"]
    return trials.worker_count(env, config.run.steps, cores)


def _algorithm(config: Config, setup: Setup) -> Algorithm:
    Seeds(config.run.seed).seed_globals()  # every rank starts from the same weights
    torch.set_num_threads(1)  # initial weights would depend on the count
    algorithm = config.algorithm(config.algo, setup)
    setup.seeds.seed_globals()
    modules = algorithm.model.modules()
    if any(isinstance(module, UserModule) and module.has_training_layers() for module in modules):
        setup.notify(
            "Your module runs in evaluation mode, so its dropout is off and its batch norm keeps "
            "its statistics. nn.LayerNorm works as usual."
        )
    return algorithm


def _scoreboard(config: Config, folder: RunFolder, model: Model, deterministic: bool) -> Scoreboard:
    run, limit = config.run, config.algo.limit()
    origin = {
        "seed": run.seed,
        "env": config.eval_env.model_dump(),
        "atari": env_makers(run.env)[0].atari,
        "length_cap": run.eval.length_cap,
        "deterministic": deterministic,
        "constraint": limit and asdict(limit),
    }

    def policy_file(step: int) -> dict[str, Any]:
        latest = scoreboard.final_at(step) or scoreboard.latest
        return snapshot(model, {"step": step, "evaluation": latest, **origin})

    scoreboard = Scoreboard(folder.path, policy_file, limit)
    return scoreboard


def _env_rows(
    options: EnvOptions, envs: VectorEnv, workers: int, eval_envs: VectorEnv | None
) -> dict[str, str]:
    env = f"{', '.join(options.ids())} x {envs.count}" + f" in {workers} workers" * bool(workers)
    env += f" on each of {ranks.count()} ranks" * (ranks.count() > 1)
    env += f", and x {eval_envs.count} for evaluation" if eval_envs else ""
    return {"env": env, "observations": str(envs.observations), "actions": str(envs.actions)}


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
