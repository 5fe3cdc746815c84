"""Every use of the private parts of Hydra and OmegaConf. Check it when raising their versions."""

import copy
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

from rltrain.config.yaml_files import read_users_yaml

__all__ = ["BasicSweeper", "Callbacks"]

SHIPPED = "pkg://rltrain.configs"
_HYDRAS_OWN = "pkg://hydra.conf"
_HYDRAS_SCHEMA = "structured://", "hydra/config"
_READ: dict[tuple[str, str], bytes] = {}  # by source and name


@dataclass(frozen=True)
class Layer:
    """One of the configs that Hydra merges, with its values at their place in the whole."""

    path: str  # such as algo/ppo
    shipped: bool
    values: dict[str, Any]


def make_hydra(config_dir: Path | None) -> Hydra:
    """A Hydra that finds configs in `configs/`, and then in the user's folder."""
    search_path = create_config_search_path(SHIPPED)
    if config_dir is not None:
        search_path.prepend("command-line", f"file://{config_dir}", SearchPathQuery("schema"))
    GlobalHydra.instance().clear()
    hydra: Any = Hydra.create_main_hydra2("rltrain", search_path)
    hydra.config_loader.repository = _Repository(search_path)
    return hydra


def layers(hydra: Hydra, name: str, overrides: Sequence[str]) -> list[Layer]:
    """The configs that `overrides` choose, in the order in which they are merged."""
    loader: Any = hydra.config_loader
    parsed, repository = loader._parse_overrides_and_create_caching_repo(name, list(overrides))
    found = []
    for entry in create_defaults_list(repository, name, parsed, True, False).defaults:
        loaded = repository.load_config(entry.config_path)
        values: Any = OmegaConf.to_container(loaded.config)
        for section in reversed(entry.package.split(".") if entry.package else []):
            values = {section: values}
        if not str(entry.config_path).startswith("hydra/"):
            found.append(Layer(str(entry.config_path), loaded.path == SHIPPED, values))
    return found


def tune_plugins() -> None:
    """A run resumes, so a Slurm job that outlasts its allocation may queue again."""
    Plugins.instance()  # finds them
    store = ConfigStore.instance()
    if "submitit_slurm.yaml" in store.list("hydra/launcher"):
        store._load("hydra/launcher/submitit_slurm.yaml").node.max_num_timeout = 20


def completed_job(overrides: Sequence[str], value: Any, config: Any) -> JobReturn:
    """Hydra's account of a job that has returned `value`."""
    return JobReturn(overrides, config, status=JobStatus.COMPLETED, _return_value=value)


def value_or_error(returned: JobReturn) -> Any:
    """What a job has returned or raised. Asking in the public way would raise it here."""
    return returned._return_value


@contextmanager
def own_hydra() -> Iterator[None]:
    """The caller may be a Hydra app, whose configs and ours must not see each other."""
    shared = {Plugins: Plugins.instance(), SourcesRegistry: SourcesRegistry.instance()}
    store = copy.copy(ConfigStore.instance())
    built_in = ("hydra", "_dummy_empty_config_.yaml")
    store.repo = copy.deepcopy({key: store.repo[key] for key in built_in if key in store.repo})
    theirs, resolvers = Singleton._instances, BaseContainer._resolvers
    Singleton._instances = {**shared, ConfigStore: store}  # type: ignore[dict-item]
    BaseContainer._resolvers = dict(resolvers)
    try:
        yield
    finally:
        Singleton._instances, BaseContainer._resolvers = theirs, resolvers


class _UsersFolder(FileConfigSource):
    """Reads the files of `--config-dir` with the same care as a config file."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = read_users_yaml(Path(self.path, self._normalize_file_name(config_path)))
        config, header = OmegaConf.create(file.values), self._get_header_dict(file.text)
        return ConfigResult(self.provider, f"file://{self.path}", config, header)


class _Repository(ConfigRepository):
    def __deepcopy__(self, memo: object) -> "_Repository":
        """Hydra copies it for each question, only so as to replace its list of sources."""
        return copy.copy(self)

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self.sources = [
            _UsersFolder(each.provider, each.path) if each.scheme() == "file" else each
            for each in self.sources
        ]

    def load_config(self, config_path: str) -> ConfigResult | None:
        """A shipped config is read once, since a sweep composes each of its jobs."""
        source = self._find_object_source(config_path, ObjectType.CONFIG)
        key = source.full_path() if source else "", config_path
        if key[0] not in (SHIPPED, _HYDRAS_OWN) and key != _HYDRAS_SCHEMA:
            return super().load_config(config_path)
        if key not in _READ:
            _READ[key] = pickle.dumps(super().load_config(config_path))
        # Hydra changes what it is given, and this copy is ten times as fast as `deepcopy`.
        loaded: ConfigResult | None = pickle.loads(_READ[key])
        return loaded
