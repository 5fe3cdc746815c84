"""What Hydra does for a sweep: its launchers, its callbacks and its `multirun.yaml`."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, env_override
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, read_write

from rltrain.cli.hydra.composer import PRIMARY, Composer, overrides_of
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.internals import (
    BasicLauncherConf,
    Callbacks,
    completed_job,
    error_of,
)
from rltrain.config.references import literal
from rltrain.errors import BadInput, RunFailure
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, JobResult, Order
from rltrain.sweeps.remote import Submission, is_in_a_pool

T = TypeVar("T")


OUR_LAUNCHER = "rltrain.cli.plugins.SweepLauncher"  # the path that stored sweeps know it by


class SweepLauncher(Launcher):
    """Hands each batch of a sweeper's jobs to the sweep, and their final returns back.

    Its task function takes a whole batch, so that the jobs are checked before any starts.
    """

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._run_batch = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        # A failed job has no score. As an exception, it would end the sweep.
        return [
            completed_job(overrides, score)
            for overrides, score in zip(job_overrides, self._run_batch(job_overrides), strict=True)
        ]


def make_sweeper(config: DictConfig, context: HydraContext, run_batch: TaskFunction) -> Sweeper:
    """Hydra's sweeper with our launcher, whichever launcher then runs the jobs.

    Hydra only makes plugins of its own namespace, which every Hydra app on the machine would
    import. So the sweeper is made with the basic launcher, and is then handed ours.
    """
    chosen, params = config.hydra.launcher, config.hydra.sweeper.params
    config.hydra.launcher, config.hydra.sweeper.params = BasicLauncherConf(), None
    sweeper: Any = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=run_batch, config=config
    )
    config.hydra.launcher, config.hydra.sweeper.params = chosen, params
    sweeper.launcher = SweepLauncher()
    sweeper.launcher.setup(hydra_context=context, task_function=run_batch, config=config)
    sweeper.validate_batch_is_legal = lambda batch: None  # it would compose each job again
    return sweeper


class HydraLauncher:
    """The `Launcher` that `config`, which is Hydra's config of the sweep, has chosen."""

    def __init__(
        self, composer: Composer, config: DictConfig, folder: SweepFolder, at_once: int | None
    ) -> None:
        self._composer, self._config, self._folder = composer, config, folder
        self.is_local: bool = config.hydra.launcher._target_ == OUR_LAUNCHER
        with read_write(config.hydra), hydra_errors():
            config.hydra.sweep.dir = literal(str(folder.path))
            if not self.is_local:
                _prepare(config.hydra.launcher, at_once)
            self.context = HydraContext(composer.hydra.config_loader, Callbacks(config))

    def settings(self) -> Any:
        """The launcher's config as plain values."""
        return OmegaConf.to_container(self._config.hydra.launcher)

    def blaming(self, job: Job) -> AbstractContextManager[None]:
        """In here, `BadInput` about a key of the job's config file gets that file and line."""
        return self._composer.blaming_file(job.overrides)

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """Write `multirun.yaml`, and tell Hydra's callbacks of the sweep's start and end."""
        if not self._folder.hydra_file.exists():
            OmegaConf.save(self._config, self._folder.hydra_file)
        self.context.callbacks.on_multirun_start(self._config, config_name=PRIMARY)
        yield
        self.context.callbacks.on_multirun_end(self._config, config_name=PRIMARY)

    def announce(self, job: Job, result: JobResult | None) -> None:
        """Tell Hydra's callbacks of a local job's start, or with its `result` of its end."""
        if not self._config.hydra.callbacks:
            return
        own = [word for word in overrides_of(self._config) if word.startswith("hydra")]
        config, callbacks = self._composer.compose([*own, *job.overrides]), self.context.callbacks
        if result is None:
            callbacks.on_job_start(config, task_function=lambda config: None)
        else:
            callbacks.on_job_end(config, completed_job(job.overrides, result.score, config))

    def submit(self, order: Order, jobs: Sequence[Job]) -> list[JobResult]:
        """Run `jobs` through the launcher's plugin, and wait for them."""
        returns = self._launch(_Task(Submission.of(order, jobs)), [job.overrides for job in jobs])
        return [
            returned.return_value
            if returned.status is JobStatus.COMPLETED
            else JobResult.read(self._folder.path / job.name, cause=str(error_of(returned)))
            for job, returned in zip(jobs, returns, strict=True)
        ]

    def submit_workers(self, work: Callable[[], T], count: int, overrides: list[str]) -> list[T]:
        """Have `count` jobs each call `work`, and wait for what they return.

        Hydra composes a config for each job, and does so from `overrides`.
        """
        returns = self._launch(_WorkerTask(work, os.getpid()), [overrides] * count)
        if lost := [each for each in returns if each.status is not JobStatus.COMPLETED]:
            raise RunFailure(f"A worker has failed: {error_of(lost[0])}\nResume the search.")
        return [each.return_value for each in returns]

    def _launch(self, task: Any, overrides: list[list[str]]) -> Sequence[JobReturn]:
        with hydra_errors():
            launcher = Plugins.instance().instantiate_launcher(self.context, task, self._config)
        if self._config.hydra.job.env_copy:  # a job has them already, and its result is stored
            overrides = [[*own, "hydra.job.env_copy=[]"] for own in overrides]
        try:
            return launcher.launch(overrides, initial_job_idx=0)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise RunFailure(
                f"The launcher could not submit a job, or lost one: {reason}\n"
                "Jobs that it has submitted go on. Once they have ended, resume the sweep."
            ) from None


@dataclass
class _Task:
    """What Hydra calls for each job, perhaps on another machine."""

    submission: Submission

    def __call__(self, config: Any) -> JobResult:
        with _keeping_to_its_cores(self.submission.launcher_pid):
            return self.submission.run(HydraConfig.get().job.num)


@dataclass
class _WorkerTask:
    """What Hydra calls for each worker of a search."""

    work: Callable[[], Any]
    launcher_pid: int

    def __call__(self, config: Any) -> Any:
        with _keeping_to_its_cores(self.launcher_pid):
            return self.work()


def _keeping_to_its_cores(launcher_pid: int) -> AbstractContextManager[None]:
    """Ray and Joblib give a worker its share of the cores in this variable."""
    share = {"RLTRAIN_CORES": os.environ.get("OMP_NUM_THREADS", "")}
    return env_override(share if is_in_a_pool(launcher_pid) else {})


def _prepare(launcher: DictConfig, at_once: int | None) -> None:
    """Refuse a launcher that cannot work here, and hand it `jobs`."""
    name, here = launcher._target_.rpartition(".")[2], "to run here, use hydra/launcher=processes"
    if launcher._target_ not in Plugins.instance().class_name_to_class:
        raise BadInput(f"Hydra's {name} is not installed. Install its extra; {here}.")
    if name == "SlurmLauncher" and not shutil.which("sbatch"):
        raise BadInput(f"This machine has no sbatch. Submit from a Slurm login node; {here}.")
    if at_once:
        if not (keys := {"array_parallelism", "n_jobs"} & set(launcher)):
            raise BadInput(f"jobs has no effect on Hydra's {name}. Remove it; {here}.")
        launcher[keys.pop()] = at_once
