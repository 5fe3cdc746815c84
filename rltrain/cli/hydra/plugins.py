"""Hydra's launchers and sweepers: ours, the extras that bring others, and their defaults."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from rltrain.cli.hydra.internals import BasicLauncherConf, change_stored_config, completed_job
from rltrain.errors import BadInput, install_hint

OUR_LAUNCHER = "rltrain.cli.plugins.SweepLauncher"  # the path that stored sweeps know it by

_EXTRAS = {
    ("hydra/launcher", "submitit_slurm"): "slurm",
    ("hydra/launcher", "submitit_local"): "slurm",
    ("hydra/launcher", "ray"): "ray",
}
_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    # A run resumes, so one that outlasts its allocation may queue again.
    ("hydra/launcher", "submitit_slurm"): {"max_num_timeout": 20},
}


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


def tune_plugins() -> None:
    """Give the installed plugins defaults that suit training."""
    Plugins.instance()  # finds them
    for (group, name), defaults in _DEFAULTS.items():
        change_stored_config(group, name, defaults)
    # An earlier rltrain may have left Hydra's Optuna plugin behind, whose schemas would bind ours.
    stored = ConfigStore.instance().repo["hydra"]["sweeper"]
    if stored.pop("optuna.yaml", None):
        stored.pop("sampler", None)


def refuse_missing_extra(group: str, choice: str) -> None:
    """Raise `BadInput` with the install command, if an extra brings this choice."""
    if extra := _EXTRAS.get((group, choice)):
        raise BadInput(f"{group}={choice} needs the {extra} extra. {install_hint(extra)}")


def refuse_sweep_settings(hydra: DictConfig) -> None:
    """One run would ignore them, and train right here."""
    choices = hydra.runtime.choices
    if (
        choices["hydra/launcher"] not in ("processes", "basic")
        or choices["hydra/sweeper"] != "basic"
        or hydra.sweeper.params
        or getattr(hydra.mode, "name", None) == "MULTIRUN"
    ):
        raise BadInput("Hydra's launchers and sweepers only run sweeps. Add -m.")
