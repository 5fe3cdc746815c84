"""What Hydra does for a command without `-m`: show its config, or run it as a job."""

from argparse import Namespace
from collections.abc import Callable

from hydra.core.utils import run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from rltrain.cli.hydra.composer import PRIMARY, Composer, overrides_of
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.internals import Callbacks
from rltrain.errors import BadInput


def show_config(composer: Composer, config: DictConfig, flags: Namespace) -> None:
    """Print what `--cfg` or `--info` asks for."""
    overrides = overrides_of(config)
    with hydra_errors():
        if flags.cfg:
            composer.hydra.show_cfg(PRIMARY, overrides, flags.cfg, flags.package, flags.resolve)
        else:
            composer.hydra.show_info(flags.info, PRIMARY, overrides)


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


def run_as_job(composer: Composer, config: DictConfig, job: Callable[[], int]) -> int:
    """Run `job` as Hydra's, so that its callbacks and `hydra.job` settings apply."""

    def task(config: DictConfig) -> int | Exception:
        try:
            return job()
        except Exception as error:  # Hydra would print a line of its own
            return error

    OmegaConf.set_readonly(config.hydra, None)  # `Composer.plain` has locked it
    config.hydra.mode, callbacks = RunMode.RUN, Callbacks(config)
    context = HydraContext(composer.hydra.config_loader, callbacks)
    callbacks.on_run_start(config=config, config_name=PRIMARY)
    returned = run_job(task, config, "hydra.run.dir", None, context, configure_logging=False)
    callbacks.on_run_end(config=config, config_name=PRIMARY, job_return=returned)
    result = returned.return_value
    if isinstance(result, Exception):
        raise result
    return result
