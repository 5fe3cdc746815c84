"""Builds a trainer from a config."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rltrain.collecting.acting import Acting
from rltrain.collecting.interface import Collector
from rltrain.collecting.self_play import OpponentPool, SelfPlay
from rltrain.collecting.stepped import SteppedCollector
from rltrain.collecting.stretches import FusedStretchCollector, StretchCollector
from rltrain.compile.compiler import Compiler
from rltrain.envs import goals
from rltrain.envs.agents.rows import games_of, instances_in
from rltrain.envs.cameras import filmed_envs
from rltrain.envs.restarts import Restarts
from rltrain.envs.single import env_makers
from rltrain.envs.spec import SELF, EnvOptions, is_controller, working_in
from rltrain.envs.vector.interface import VectorEnv
from rltrain.envs.wrappers.teachers_view import students_view, with_teachers_view
from rltrain.errors import BadInput
from rltrain.policy.files import read_outline, snapshot
from rltrain.runs.checkpoints import Checkpoints
from rltrain.runs.folder import RunFolder
from rltrain.runs.logs import Logs
from rltrain.runs.terminal import Terminal
from rltrain.runtime import devices, ranks
from rltrain.runtime.seeds import Seeds
from rltrain.training.collectors import fastest_collector
from rltrain.training.config import Config
from rltrain.training.envs import TrainingEnvs, envs_beside, training_envs
from rltrain.training.evaluations import Evaluations, PolicyKeeper
from rltrain.training.evaluator import (
    Evaluator,
    Scores,
    VideoRecorder,
    evaluation_starts,
    is_deterministic,
)
from rltrain.training.learner import Learner, make_learner
from rltrain.training.metrics import MetricsReporter
from rltrain.training.offline import OfflineSchedule, closed_envs
from rltrain.training.overlap import OverlappingTrainer, WaitingRound
from rltrain.training.sizes import refuse_large_observations, refusing_what_does_not_fit
from rltrain.training.stretches import StretchTrainer
from rltrain.training.trainer import Trainer


@dataclass(frozen=True)
class Built:
    """A trainer that is ready to run, and what the user is told of it."""

    trainer: Trainer
    compiler: Compiler  # holds the trainer's functions, until `compile_run` compiles them
    resolved: dict[str, Any]  # what each `auto` became, for run.json
    banner_rows: dict[str, str]


def build(
    config: Config,
    folder: RunFolder,
    terminal: Terminal,
    cleanup: ExitStack,
    kept_choices: Mapping[str, Any],
) -> Built:
    """Make everything that a run needs. `kept_choices` are a resumed run's values for `auto`."""
    with refusing_what_does_not_fit(config):
        cleanup.enter_context(working_in(config.run.env.workdir, terminal.notify))
        builder = _Builder(config, folder, terminal, cleanup, kept_choices)
        return builder.offline() if config.algo.offline else builder.online()


class _Builder:
    """Holds what each of a run's parts is made from. `cleanup` closes the parts."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        terminal: Terminal,
        cleanup: ExitStack,
        kept_choices: Mapping[str, Any],
    ) -> None:
        self.config, self.run, self.kept_choices = config, config.run, kept_choices
        self.folder, self.terminal, self.cleanup = folder, terminal, cleanup
        self.notify, self.restarts = terminal.notify, Restarts(terminal.notify)
        self.device_options = devices.reusing(self.run.device, kept_choices)
        self.checkpoints = Checkpoints(folder, self.run.checkpoint, config.stored())
        self.is_atari = config.needs_env() and env_makers(self.run.env)[0].atari
        self.deterministic = is_deterministic(
            self.run.eval.deterministic, bool(config.algo.limit())
        )
        self.seeds = Seeds(self.run.seed, ranks.number())
        self.seeds.seed_globals()

    def online(self) -> Built:
        """A run that collects its rounds in envs."""
        config = replace(self.config, run=self.run.model_copy(update={"env": self.training_env()}))
        training = training_envs(
            config,
            self.device_options,
            self.kept_choices,
            self.seeds,
            self.restarts,
            self.notify,
            self.cleanup,
        )
        envs = training.envs
        learner = self.learner(envs)
        policies = self.policies(learner)
        steps = self.whole_rounds(instances_in(envs) * ranks.count())
        collector = self.collector(training, config, learner, policies, steps)
        eval_envs = self.eval_envs(training, learner)
        prepare = collector.lend_envs if eval_envs is envs else None
        trainer = self.trainer(steps, collector, learner, policies, eval_envs, prepare)
        if self.is_atari:
            trainer.acting_threads = devices.acting_threads(learner.threads, envs.count)
        if not self.checkpoints.exist():  # else loading one starts the episodes
            collector.start()
        env_row = training.summary(self.run.env, eval_envs)
        return self.built(trainer, learner, envs, env_row, training.workers)

    def offline(self) -> Built:
        """A run that learns from its data alone."""
        envs = closed_envs(self.config, self.notify)
        learner, schedule = self.learner(envs), OfflineSchedule(self.config.algo.rollout_steps)
        policies, eval_envs = self.policies(learner), self.eval_envs(None, learner)
        trainer = self.trainer(self.whole_rounds(1), schedule, learner, policies, eval_envs)
        use = "for evaluation alone" if eval_envs else "not played"
        return self.built(trainer, learner, envs, f"{self.run.env.id}, {use}; steps counts updates")

    def training_env(self) -> EnvOptions:
        """The `env` section. A teacher that is a policy may see through its wrappers."""
        env, teacher = self.run.env, self.run.teacher
        if not teacher or is_controller(teacher) or self.is_atari or env_makers(env)[0].batched:
            return env
        with suppress(BadInput):  # making the teacher says what is wrong with it
            theirs, origin = read_outline(Path(teacher))
            if not theirs.agents:
                return with_teachers_view(env, origin["env"], theirs.observations.for_actor())
        return env

    def whole_rounds(self, envs: int) -> int:
        """The run's `steps`, rounded up to the end of a round of so many `envs`."""
        round_steps = self.config.algo.rollout_steps * envs
        return math.ceil(self.run.steps / round_steps) * round_steps

    def learner(self, envs: VectorEnv) -> Learner:
        refuse_large_observations(self.config, envs)
        # A run that has a checkpoint no longer needs that file.
        init_from = None if self.checkpoints.exist() else self.run.init_from
        path = Path(init_from) if init_from else None
        learner = make_learner(self.config, self.device_options, envs, path, self.notify)
        learner.configure_torch(self.cleanup)
        return learner

    def policies(self, learner: Learner) -> PolicyKeeper:
        limit = self.config.algo.limit()
        origin = {
            "seed": self.run.seed,
            "env": self.config.eval_env.model_dump(),
            "atari": self.is_atari,
            "offline": self.config.algo.offline,
            "length_cap": self.run.eval.length_cap,
            "deterministic": self.deterministic,
            "constraint": limit and asdict(limit),
        } | ({"distilled": True} if self.run.teacher else {})

        def policy_file(step: int, scores: Scores | None) -> dict[str, Any]:
            now = {"step": step, "evaluation": scores, "compiled": learner.compiler.compiled_any()}
            return snapshot(learner.algorithm.model, now | origin)

        return PolicyKeeper(self.folder, policy_file, limit, self.config.criterion())

    def collector(
        self,
        training: TrainingEnvs,
        config: Config,
        learner: Learner,
        policies: PolicyKeeper,
        steps: int,
    ) -> SteppedCollector:
        envs, algo = training.envs, self.config.algo
        algorithm, actor, other_players = learner.algorithm, learner.replica.module, None
        if (games := games_of(envs)) and games.options.opponent == SELF:
            pool = OpponentPool(algorithm.model.actor, games)
            other_players = SelfPlay(actor, games, pool, self.folder, policies.policy_file)
        # A warm-up has no features, overlap has stale ones, and another device is too far.
        keep_features = (
            algorithm.model.architecture.critic_reads_only_features()
            and learner.inference == learner.device
            and not (algorithm.exploration.warmup_steps or algo.overlap)
        )
        where = learner.inference, learner.compiler
        acting = Acting(actor, envs, *where, keep_features, other_players, self.notify)
        return fastest_collector(config, training, acting, learner, self.seeds, steps, self.notify)

    def eval_envs(self, training: TrainingEnvs | None, learner: Learner) -> VectorEnv | None:
        if not self.run.eval.episodes:
            return None
        architecture, device = learner.algorithm.model.architecture, learner.env_device
        return envs_beside(
            training,
            self.config,
            architecture,
            device,
            self.seeds,
            self.restarts,
            self.notify,
            self.cleanup,
        )

    def evaluator(
        self, envs: VectorEnv, learner: Learner, prepare: Callable[[], None] | None
    ) -> Evaluator:
        acting = Acting(learner.replica.module, envs, learner.inference, notify=self.notify)
        acting.add_play_to(learner.compiler)
        scoring = self.deterministic, self.run.eval.length_cap, self.config.algo.limit()
        return Evaluator(envs, acting, self.seeds, *scoring, self.notify, prepare)

    def video_recorder(self, learner: Learner) -> VideoRecorder:
        options = self.config.eval_env
        starts = evaluation_starts(self.seeds, len(options.specs()), final=False)
        envs, cameras = filmed_envs(options, self.run.network.history(), starts)
        self.cleanup.callback(envs.close)
        playing = (
            Acting(learner.replica.module, envs, learner.inference),
            self.seeds,
            self.deterministic,
        )
        return VideoRecorder(envs, cameras, *playing, self.run.eval.video_seconds)

    def trainer(
        self,
        steps: int,
        collector: Collector,
        learner: Learner,
        policies: PolicyKeeper,
        eval_envs: VectorEnv | None,
        before_evaluating: Callable[[], None] | None = None,
    ) -> Trainer:
        counted = self.restarts if self.run.env.restarts or self.config.eval_env.restarts else None
        reporter = MetricsReporter(Logs(self.folder), self.terminal, self.run.env, counted)
        evaluations = Evaluations(
            options=self.run.eval,
            evaluator=self.evaluator(eval_envs, learner, before_evaluating) if eval_envs else None,
            video_recorder=self.video_recorder(learner) if self.run.eval.video else None,
            model=learner.algorithm.model,
            replica=learner.replica,
            policies=policies,
            reporter=reporter,
            folder=self.folder,
            is_fine_tuning=bool(self.run.init_from),
            env_timeout=self.config.eval_env.timeout,
            notify=self.notify,
        )
        make: Callable[..., Trainer] = Trainer
        if self.config.algo.overlap and isinstance(collector, SteppedCollector):
            waiting = WaitingRound(collector.new_buffer().upload())
            make = partial(OverlappingTrainer, waiting=waiting, notify=self.notify)
        elif isinstance(collector, StretchCollector | FusedStretchCollector):
            every = self.run.log.every, self.run.eval.every, self.run.checkpoint.every
            intervals = [steps for steps in every if isinstance(steps, int)]
            make = partial(StretchTrainer, intervals=intervals)
        return make(
            total_steps=steps,
            log_every=self.run.log.every,
            collector=collector,
            algorithm=learner.algorithm,
            replica=learner.replica,
            compiler=learner.compiler,
            evaluations=evaluations,
            policies=policies,
            reporter=reporter,
            checkpoints=self.checkpoints,
            restarts=self.restarts,
            folder=self.folder,
        )

    def built(
        self, trainer: Trainer, learner: Learner, envs: VectorEnv, env_row: str, workers: int = 0
    ) -> Built:
        resolved = {
            "training": str(learner.device),
            "inference": str(learner.inference),
            "threads": learner.threads,
            "workers": workers,
            "ranks": ranks.count(),
            "precision": learner.precision,
        }
        rows = {
            "env": env_row,
            "observations": str(students_view(envs.observations)),
            "actions": str(envs.actions),
        }
        if games := games_of(envs):
            rows["agents"] = games.summary()
        if goals.has_goals(envs.observations):
            rows["goals"] = goals.HINT
        rows |= learner.banner_rows | {
            "preset": self.run.preset or "none",
            "devices": f"acting on {learner.inference}, learning on {learner.device}, "
            f"{learner.precision}, {learner.threads} thread{'s' * (learner.threads > 1)}",
            "folder": str(self.folder.shown),
        }
        return Built(trainer, learner.compiler, resolved, rows)
