"""From a sweep's words to the configs of its jobs, and to its folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.overrides import parse_one, split
from rltrain.cli.hydra.references import plain_values
from rltrain.cli.hydra.sweeping.swept_keys import SHARED_KEYS, Space
from rltrain.config.references import literal
from rltrain.config.user_overrides import UserOverrides
from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder, new_folder_path, remove_if_unused
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job


class SweptJobs:
    """Composes the jobs of a command whose `overrides` give some keys several values.

    `config` is Hydra's config of the sweep itself, and `space` is what the sweep varies.
    """

    def __init__(self, composer: Composer, overrides: Sequence[str]) -> None:
        self.composer = composer
        self._hydra_overrides = [word for word in overrides if _is_hydras(word)]
        overrides = [word for word in overrides if not _is_hydras(word)]
        files = {choice: file.path for choice, file in composer.files.items()}
        self.config = self._sweep_config(Space(overrides, files).first())
        # The sweeper's own parameters are words like any others, which the command line beats.
        sweeper = self.config.hydra.sweeper
        params = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        self.space = Space([*composer.read([], params, sweeping=True), *overrides], files)
        self.config.hydra.overrides.task = literal(self.space.overrides)
        self.config.hydra.mode = RunMode.MULTIRUN
        self.kind: str = sweeper._target_.rpartition(".")[2]
        self._composed: dict[tuple[str, ...], tuple[DictConfig, UserOverrides | None]] = {}

    def job(self, overrides: Sequence[str], name: str | None = None) -> Job:
        """The job that `overrides` compose. By default it is named by what varies."""
        with self.composer.blaming_file(overrides):
            config, chosen = self._compose(overrides)
            values = self.composer.plain(config)
        with hydra_errors():
            own = plain_values(config, "hydra.job.env_set")
        environment = {str(key): str(text) for key, text in own.items()}
        name = name or self.space.name(overrides, values.get("seed"))
        return Job(name, values, list(overrides), environment, chosen=chosen)

    def _compose(self, overrides: Sequence[str]) -> tuple[DictConfig, UserOverrides | None]:
        """Composing is slow beside a short run, so jobs that differ in the seed alone share it."""
        others = tuple(word for word in overrides if not word.startswith("++seed="))
        if others not in self._composed:
            config = self.composer.compose([*self._hydra_overrides, *others])
            self._composed[others] = config, self.composer.chosen(config, overrides)
        config, chosen = self._composed[others]
        for word in set(overrides) - set(others):
            with hydra_errors():
                config.seed = parse_one(word).value()
        return config, chosen

    def _sweep_config(self, first_job: list[str]) -> DictConfig:
        settings = {
            repr({key: value for key, value in file.values.items() if key.startswith("hydra")})
            for file in self.composer.files.values()
        }
        if len(settings) > 1:
            raise BadInput("The files differ in their hydra keys. Type those on the command line.")
        with self.composer.blaming_file(first_job):
            config = self.composer.compose([*self._hydra_overrides, *first_job])
        for name in ("launcher", "sweeper"):
            if not OmegaConf.is_dict(config.hydra[name]):
                raise BadInput(f"Choose a {name} with the key hydra/{name}, with a slash.")
        return config


@contextmanager
def folder_of(jobs: Sequence[Job], is_search: bool) -> Iterator[SweepFolder]:
    """The folder that `jobs` name. A new one under `runs/` is removed if it stays empty."""
    for key in SHARED_KEYS:
        if len({repr(job.values.get(key)) for job in jobs}) > 1:
            raise BadInput(f"{key} is for the whole sweep, but its jobs differ. Give one {key}.")
    values = jobs[0].values
    with ExitStack() as cleanup:
        path = Path(str(values["dir"])).expanduser() if values["dir"] else None
        if path is None:
            if values["resume"]:
                raise BadInput("resume=auto needs to know where to look. Add dir=FOLDER.")
            path = new_folder_path("search" if is_search else "sweep")
            cleanup.callback(remove_if_unused, path)
        if RunFolder(path).holds_run():
            raise BadInput(f"{path} already holds a run. Choose another dir.")
        folder = SweepFolder(path)
        if folder.holds_sweep() and is_search != bool(folder.read().get("search")):
            raise BadInput(f"{path} holds another kind of sweep. Choose another dir.")
        yield folder


def _is_hydras(word: str) -> bool:
    return split(word)[0].startswith(("hydra.", "hydra/"))
