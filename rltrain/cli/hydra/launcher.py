"""What Hydra does for a sweep: its launchers, its callbacks and its `multirun.yaml`."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from rltrain.cli.hydra.composer import PRIMARY, Composer, overrides_of
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.internals import Callbacks, completed_job, value_or_error
from rltrain.config.references import literal
from rltrain.errors import BadInput, RunFailure
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, JobResult
from rltrain.sweeps.remote import is_under_submitit

T = TypeVar("T")


# Names `hydra/launcher=processes`, in stored sweeps too. No class has this path.
_LOCAL = "rltrain.cli.plugins.SweepLauncher"


class HydraLauncher:
    """The `Launcher` that `config`, which is Hydra's config of the sweep, has chosen."""

    def __init__(
        self, composer: Composer, config: DictConfig, folder: SweepFolder, at_once: int | None
    ) -> None:
        self._composer, self._config, self._folder = composer, config, folder
        self.is_local: bool = config.hydra.launcher._target_ == _LOCAL
        with read_write(config.hydra), hydra_errors():
            config.hydra.sweep.dir = literal(str(folder.path))
            if not self.is_local:
                _prepare(config.hydra.launcher, at_once)
            self._context = HydraContext(composer.hydra.config_loader, Callbacks(config))

    def settings(self) -> Any:
        return OmegaConf.to_container(self._config.hydra.launcher)

    def blaming(self, job: Job) -> AbstractContextManager[None]:
        return self._composer.blaming_file(job.overrides)

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """Write `multirun.yaml`, and tell Hydra's callbacks of the sweep's start and end."""
        is_resume = self._config.hydra.mode is not RunMode.MULTIRUN
        if not (is_resume and self._folder.hydra_file.exists()):
            OmegaConf.save(self._config, self._folder.hydra_file)
        self._context.callbacks.on_multirun_start(self._config, config_name=PRIMARY)
        yield
        self._context.callbacks.on_multirun_end(self._config, config_name=PRIMARY)

    def announce(self, job: Job, result: JobResult | None) -> None:
        """Tell Hydra's callbacks of a local job's start, or with its `result` of its end."""
        if not self._config.hydra.callbacks:
            return
        own = [word for word in overrides_of(self._config) if word.startswith("hydra")]
        config, callbacks = self._composer.compose([*own, *job.overrides]), self._context.callbacks
        if result is None:
            callbacks.on_job_start(config, task_function=lambda config: None)
        else:
            callbacks.on_job_end(config, completed_job(job.overrides, result.score, config))

    def submit(self, work: Callable[[int], T], jobs: list[list[str]]) -> list[T | Exception]:
        """Have the launcher's plugin call `work` with the number of each job, and wait."""
        task = _Task(work, os.getpid())
        with hydra_errors():
            launcher = Plugins.instance().instantiate_launcher(self._context, task, self._config)
        if self._config.hydra.job.env_copy:  # a job has them already, and its result is stored
            jobs = [[*overrides, "hydra.job.env_copy=[]"] for overrides in jobs]
        try:
            return list(map(value_or_error, launcher.launch(jobs, initial_job_idx=0)))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise RunFailure(
                f"The launcher could not submit a job, or lost one: {reason}\n"
                "Jobs that it has submitted go on. Once they have ended, resume the sweep."
            ) from None


@dataclass
class _Task:
    """What Hydra calls for each job, perhaps on another machine."""

    work: Callable[[int], Any]
    sweep_pid: int

    def __call__(self, config: Any) -> Any:
        # Ray and Joblib give a worker its share of the cores in this variable.
        share = {"RLTRAIN_CORES": os.environ.get("OMP_NUM_THREADS", "")}
        is_pooled = os.getpid() != self.sweep_pid and not is_under_submitit()
        with env_override(share if is_pooled else {}):
            return self.work(HydraConfig.get().job.num)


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
