"""Builds a trainer from a config, in stages that each hand their result to the next."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rltrain.collecting.acting import Acting
from rltrain.collecting.collector import Collector
from rltrain.collecting.self_play import OpponentPool
from rltrain.collecting.stepped import can_play_directly
from rltrain.compile.compiler import Compiler
from rltrain.data.episodes import EpisodeTally
from rltrain.envs import goals
from rltrain.envs.agents.rows import games_of, instances_in, scored_tasks
from rltrain.envs.cameras import filmed_envs
from rltrain.envs.single import env_makers
from rltrain.envs.spec import SELF, EnvOptions, working_in
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.vector.tensor_steps import NotRecordable, offers_tensor_step
from rltrain.networks.layers import use_bf16
from rltrain.policy.files import snapshot
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.runs.logs import Logs, NoLogs
from rltrain.runs.terminal import Terminal
from rltrain.runtime import devices, ranks
from rltrain.runtime.devices import DeviceOptions, gpu_arithmetic
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.transfer import Replica
from rltrain.training.config import Config
from rltrain.training.envs import envs_beside, training_envs
from rltrain.training.evaluate import Evaluator, VideoRecorder, evaluation_starts, is_deterministic
from rltrain.training.learner import Learner, make_learner
from rltrain.training.metrics import Monitor
from rltrain.training.offline import Pacer, closed_envs, env_row
from rltrain.training.scoreboard import Scoreboard
from rltrain.training.sizes import refuse_large_observations, refusing_what_does_not_fit
from rltrain.training.snapshot_files import mirror_pool
from rltrain.training.trainer import Trainer


@dataclass(frozen=True)
class Built:
    """A trainer that is ready to run, and what each `auto` of its config became."""

    trainer: Trainer
    compiler: Compiler  # holds the trainer's steps, not yet compiled
    training: torch.device
    inference: torch.device
    threads: int
    workers: int
    precision: str
    banner_rows: dict[str, str]


@dataclass(frozen=True)
class _Placement:
    """Where the policy acts, and with how many threads the run works."""

    inference: torch.device
    env_device: torch.device  # for a batched env
    threads: int
    replica: Replica  # of the actor, on `inference`


@refusing_what_does_not_fit
def build(
    config: Config,
    folder: RunFolder,
    terminal: Terminal,
    cleanup: ExitStack,
    earlier: Mapping[str, Any],
) -> Built:
    """Make everything that a run needs. `earlier` holds what each `auto` became before a resume."""
    run, seeds = config.run, Seeds(config.run.seed, ranks.number())
    options = devices.reusing(run.device, earlier)
    checkpoints = Checkpoints(folder.path, run.checkpoint)
    # A run that has a checkpoint no longer needs that file.
    init_from = Path(run.init_from) if run.init_from and not checkpoints.exist() else None

    cleanup.enter_context(working_in(run.env.workdir, terminal.notify))
    seeds.seed_globals()
    if config.algo.offline:
        training, envs, workers = None, closed_envs(config, terminal.notify), 0
    else:
        training = training_envs(config, options, earlier, seeds, terminal.notify, cleanup)
        envs, workers = training.envs, training.workers
    refuse_large_observations(config, envs)
    learner = make_learner(config, options, envs, init_from, terminal.notify)
    placement = _place_acting(options, learner, envs)
    _configure_torch(learner, placement, cleanup)
    round_steps = config.algo.rollout_steps * (
        instances_in(envs) * ranks.count() if training else 1
    )
    steps = math.ceil(run.steps / round_steps) * round_steps
    scoreboard = _scoreboard(config, folder, learner)
    pool = _pool(envs, learner, folder, scoreboard)
    collector = None
    if training:
        collector = _collector(config, envs, learner, placement, seeds, steps, pool)
        _record_rounds(collector, envs, learner.compiler, terminal)
    evaluator = eval_envs = None
    if run.eval.episodes:
        making = learner.algorithm.model.architecture, placement.env_device, seeds, terminal.notify
        eval_envs = envs_beside(training, config, *making, cleanup)
        prepare = collector.lend_envs if collector and eval_envs is envs else None
        evaluator = _evaluator(config, eval_envs, learner, placement, seeds, terminal, prepare)
    video_recorder = _filming(config, placement, seeds, cleanup)
    if collector and not checkpoints.exist():  # else the resume starts the episodes
        collector.start()
    atari_threads = envs.count if _is_atari(config) else 0
    trainer = Trainer(
        steps=steps,
        log_every=run.log.every,
        eval=run.eval,
        algorithm=learner.algorithm,
        compiler=learner.compiler,
        replica=placement.replica,
        evaluator=evaluator,
        video_recorder=video_recorder,
        collector=collector or Pacer(config.algo.rollout_steps),
        monitor=Monitor(Logs(folder.path) if ranks.leads() else NoLogs(), terminal, run.env),
        scoreboard=scoreboard,
        checkpoints=checkpoints,
        folder=folder,
        acting_threads=devices.acting_threads(placement.threads, atari_threads),
        is_fine_tuning=bool(run.init_from),
    )
    rows = _env_rows(run.env, envs, workers, eval_envs) | learner.banner_rows
    rows |= {} if training else env_row(config)
    choices = learner.device, placement.inference, placement.threads, workers, learner.precision
    return Built(trainer, learner.compiler, *choices, rows)


def _place_acting(options: DeviceOptions, learner: Learner, envs: VectorEnv) -> _Placement:
    training, work = learner.device, learner.work
    inference = env_device = devices.env_device(options, training)
    if envs.device is None:  # else their tensors stay where they are
        inference = devices.inference_device(options, training, work.acting)
    replica = Replica(learner.algorithm.model.actor, training, inference)
    if inference.type != training.type:  # a CPU may have to emulate it
        use_bf16(replica.module, False)
    cpu_acting_work = work.acting if inference.type == "cpu" else 0
    threads = devices.thread_count(options, training, work.update, cpu_acting_work)
    return _Placement(inference, env_device, threads, replica)


def _configure_torch(learner: Learner, placement: _Placement, cleanup: ExitStack) -> None:
    """Change torch's process-wide settings until `cleanup` puts them back."""
    cleanup.enter_context(devices.using_threads(placement.threads))
    if "cuda" in (learner.device.type, placement.inference.type):
        cleanup.enter_context(gpu_arithmetic(learner.precision))


def _evaluator(
    config: Config,
    envs: VectorEnv,
    learner: Learner,
    placement: _Placement,
    seeds: Seeds,
    terminal: Terminal,
    prepare: Callable[[], None] | None,
) -> Evaluator:
    acting = Acting(placement.replica.module, envs, placement.inference)
    acting.add_play_to(learner.compiler)
    scoring = _is_deterministic(config), config.run.eval.length_cap, config.algo.limit()
    return Evaluator(envs, acting, seeds, *scoring, terminal.notify, prepare)


def _filming(
    config: Config, placement: _Placement, seeds: Seeds, cleanup: ExitStack
) -> VideoRecorder | None:
    if not config.run.eval.video:
        return None
    starts = evaluation_starts(seeds, len(config.eval_env.specs()), final=False)
    filmed, cameras = filmed_envs(config.eval_env, config.run.network.history(), starts)
    cleanup.callback(filmed.close)
    playing = placement.replica.module, placement.inference, seeds, _is_deterministic(config)
    return VideoRecorder(filmed, cameras, *playing, config.run.eval.video_seconds)


def _collector(
    config: Config,
    envs: VectorEnv,
    learner: Learner,
    placement: _Placement,
    seeds: Seeds,
    steps: int,
    pool: OpponentPool | None,
) -> Collector:
    algorithm, algo, inference = learner.algorithm, config.algo, placement.inference
    # Random warm-up steps have no features, and on another device they would have to cross.
    has_features = inference == learner.device and not algorithm.exploration.warmup_steps
    keep_features = has_features and algorithm.model.architecture.critic_reads_only_features()
    is_direct = not config.run.env.schedule and can_play_directly(
        envs, algorithm.exploration, algo.rollout_steps, inference
    )
    compiler = None if is_direct else learner.compiler  # else acting would be compiled twice
    acting = Acting(placement.replica.module, envs, inference, compiler, keep_features, pool)
    tally = EpisodeTally(instances_in(envs), scored_tasks(envs), algo.gamma)
    parts = envs, acting, algorithm.exploration, tally, seeds, algo.rollout_steps, learner.device
    scheduled_steps = steps if config.run.env.schedule else 0
    collector = Collector(*parts, scheduled_steps=scheduled_steps, pool=pool)
    if is_direct:
        collector.play_directly(learner.compiler)
    return collector


def _record_rounds(
    collector: Collector, envs: VectorEnv, compiler: Compiler, terminal: Terminal
) -> None:
    if offers_tensor_step(envs):
        try:
            collector.record_rounds(compiler)
        except NotRecordable as reason:
            terminal.notify(f"The env is stepped from Python, which is slower, because {reason}.")


def _pool(
    envs: VectorEnv, learner: Learner, folder: RunFolder, scoreboard: Scoreboard
) -> OpponentPool | None:
    if not ((games := games_of(envs)) and games.options.opponent == SELF):
        return None
    pool = OpponentPool(learner.algorithm.model.actor, games)
    pool.on_change = partial(mirror_pool, folder, scoreboard.snapshot)
    return pool


def _is_atari(config: Config) -> bool:
    return config.needs_env() and env_makers(config.run.env)[0].atari


def _is_deterministic(config: Config) -> bool:
    return is_deterministic(config.run.eval.deterministic, bool(config.algo.limit()))


def _scoreboard(config: Config, folder: RunFolder, learner: Learner) -> Scoreboard:
    run, limit = config.run, config.algo.limit()
    origin = {
        "seed": run.seed,
        "env": config.eval_env.model_dump(),
        "atari": _is_atari(config),
        "offline": config.algo.offline,
        "length_cap": run.eval.length_cap,
        "deterministic": _is_deterministic(config),
        "constraint": limit and asdict(limit),
    }

    def policy_file(step: int) -> dict[str, Any]:
        latest = scoreboard.final_at(step) or scoreboard.latest
        now = {"step": step, "evaluation": latest, "compiled": learner.compiler.compiled_any()}
        return snapshot(learner.algorithm.model, now | origin)

    scoreboard = Scoreboard(folder.path, policy_file, limit)
    return scoreboard


def _env_rows(
    options: EnvOptions, envs: VectorEnv, workers: int, eval_envs: VectorEnv | None
) -> dict[str, str]:
    env = f"{', '.join(options.ids())} x {instances_in(envs)}"
    if workers:
        is_shared = options.workers == "auto" and workers < instances_in(envs)
        env += " in this process and" if is_shared else " in"
        env += f" {workers} workers" if workers > 1 else " 1 worker"
    env += f" on each of {ranks.count()} ranks" * (ranks.count() > 1)
    if eval_envs is envs:
        env += ", which evaluation takes turns on"
    elif eval_envs:
        env += f", and x {instances_in(eval_envs)} for evaluation"
    rows = {"env": env, "observations": str(envs.observations), "actions": str(envs.actions)}
    if games := games_of(envs):
        rows["agents"] = games.summary()
    return rows | ({"goals": goals.HINT} if goals.has_goals(envs.observations) else {})
