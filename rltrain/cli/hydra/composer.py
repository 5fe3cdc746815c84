"""Composes run configs with Hydra."""

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rltrain.cli.hydra.config_files import ConfigFile, as_hydra_config, read_file
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.internals import Layer, layers, make_hydra, tune_plugins
from rltrain.cli.hydra.layers import preset_candidates, trace_overrides
from rltrain.cli.hydra.overrides import GROUPS, choice_name, for_hydra, split
from rltrain.cli.hydra.references import plain_values
from rltrain.config.migrations import upgraded_if_old
from rltrain.config.references import literal
from rltrain.config.user_overrides import UserOverrides
from rltrain.envs.simulators import preset_names
from rltrain.envs.spec import game_named, names_atari
from rltrain.errors import BadInput, suggest

PRIMARY = "rltrain"  # config.yaml, with its defaults list arranged for this command
FILE_GROUP = "config_file"
_VARIANT_GROUP = "algo_variant"  # what a variant of an algorithm sets, over an inherited preset
_but_for_the_seed: dict[str, dict[str, Any]] = {}


class Composer:
    """Makes configs from a command's words and files.

    Later wins: group defaults, the preset, the user's file, the command line.
    """

    def __init__(self, overrides: Sequence[str], config_dir: str | None = None) -> None:
        version.setbase("1.3")
        folder = None if config_dir is None else Path(config_dir).expanduser().absolute()
        if folder and not folder.is_dir():
            raise BadInput(f"--config-dir {config_dir} is not a folder. Check the path.")
        self.hydra, self._folder = make_hydra(folder), folder
        self._chosen = {split(word)[0] for word in overrides} & set(GROUPS)
        self._search_overrides = [w for w in overrides if split(w)[0] == "hydra.searchpath"]
        self._primary = _primary_config(frozenset(self._chosen))
        self._options: dict[str, list[str]] = {}
        self.files: dict[str, ConfigFile] = {}  # by their choice of `FILE_GROUP`
        self._named: dict[str, set[str]] = {}  # the groups that each of those files chooses
        tune_plugins()

    def read(self, files: Sequence[Path], words: Sequence[str], sweeping: bool) -> list[str]:
        """Hydra's overrides for a command's config files and `key=value` words."""
        overrides = [w if self._names_own_group(w) else for_hydra(w, sweeping) for w in words]
        choices = []
        for file in map(read_file, files):
            with file.blamed(typed_keys=()), hydra_errors():
                values = {"label": file.path.stem} | file.values
                choices.append(self.add_file(str(file.path), values))
            self.files[choices[-1]] = file
        return [f"{FILE_GROUP}={','.join(choices)}", *overrides] if choices else overrides

    def blaming_file(self, overrides: Sequence[str]) -> AbstractContextManager[None]:
        """In here, `BadInput` about a key of the job's config file gets that file and line."""
        typed = dict(map(split, overrides))
        file = self.files.get(typed.get(FILE_GROUP, ""))
        return file.blamed(typed) if file else nullcontext()

    def add_file(self, name: str, values: dict[str, Any]) -> str:
        """Offer a file's values as a choice of `FILE_GROUP`, and return that choice."""
        values = upgraded_if_old(values)
        config = as_hydra_config(values)
        algo = values.get("algo")
        if isinstance(algo, dict) and {"name", "_target_"} <= set(algo):
            # A stored run names its class, and holds all values, so it needs no --config-dir.
            identity = {"name": str(algo["name"]), "_target_": config["algo"].pop("_target_")}
            if not self.has("algo", identity["name"]):
                _offer("algo", choice_name("algo", identity["name"]), identity)
            elif "algo" not in self._chosen:
                config["algo"] |= identity
            if (preset := values.get("preset")) and not self.has("preset", preset):
                _offer("preset", choice_name("preset", preset), {}, package="_global_")
        choice = choice_name(FILE_GROUP, name.replace(".", "_"))
        _offer(FILE_GROUP, choice, config, package="_global_")
        self._named[choice] = {group for group in GROUPS if isinstance(values.get(group), str)}
        self._named[choice] |= values.keys() & {"preset"}
        self._options.clear()
        return choice

    def add_launcher(self, settings: dict[str, Any]) -> str:
        """Offer a launcher with the settings that a sweep has stored, and return its override."""
        _offer("hydra/launcher", "stored", settings, package="hydra.launcher")
        return "hydra/launcher=stored"

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """The config. Its `hydra.overrides` also hold the choice of a borrowed preset."""
        config = self._with_a_preset(overrides)
        for name in config.hydra.job.env_copy:  # Hydra has copied the value, and a sweep stores it
            config.hydra.job.env_set[name] = f"${{oc.env:{name}}}"
        return config

    def _with_a_preset(self, overrides: Sequence[str]) -> DictConfig:
        config = self._compose(overrides)
        choices = config.hydra.runtime.choices
        if not self._lacks_default_preset(choices):
            return config
        envs = [choices["env"], *_families(config)]
        if len(envs) == 1 and _is_shipped("algo", choices["algo"]):
            return config  # it has nothing to borrow, and listing the layers is slow
        for preset, own in preset_candidates(self.layers(overrides), envs):
            if self.has("preset", preset):
                _offer(_VARIANT_GROUP, "own", own, package="_global_")
                on_top = [f"{_VARIANT_GROUP}=own"] if own else []
                return self._compose([*overrides, f"preset={preset}", *on_top])
        return config

    def layers(self, overrides: Sequence[str]) -> list[Layer]:
        """The configs that `compose` has merged for `overrides`, in their order."""
        self._activate()
        with hydra_errors():
            return layers(self.hydra, PRIMARY, overrides)

    def chosen(self, config: DictConfig, overrides: Sequence[str]) -> UserOverrides | None:
        """Which values of `config` the user chose. `overrides` are those that were typed."""
        if not any(config.get(key) for key in ("resume", "init_from")):
            return None  # nothing else lays a claim to the values, and tracing them is slow
        file = dict(map(split, overrides)).get(FILE_GROUP, "")
        named = self._chosen | self._named.get(file, set())
        merged = [layer for layer in self.layers(overrides_of(config)) if layer.path != PRIMARY]
        return trace_overrides(merged, overrides, named)

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        self._activate()
        # An env needs no YAML: its name is its id.
        for choice in (value for key, value in map(split, overrides) if key == "env"):
            if not self.has("env", choice):
                _offer("env", choice, {"id": unquote(choice)})
        with hydra_errors():
            try:
                return self.hydra.compose_config(PRIMARY, list(overrides), RunMode.RUN)
            except MissingConfigException as error:
                group, _, choice = (error.missing_cfg_file or "").partition("/")
                if group != "env":
                    raise
            _offer("env", choice, {"id": unquote(choice)})  # a file has chosen it
            return self.hydra.compose_config(PRIMARY, list(overrides), RunMode.RUN)

    def values(self, overrides: Sequence[str]) -> dict[str, Any]:
        """Compose a config, and resolve it into plain values."""
        return self.plain(self.compose(overrides))

    def plain(self, config: DictConfig, needs_env: bool = True) -> dict[str, Any]:
        """The resolved values of a composed config, and the name of its preset."""
        HydraConfig.instance().set_config(config)  # for ${hydra:...}
        with hydra_errors():
            job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            values = plain_values(job)
        env = values.get("env")
        if needs_env and not (
            isinstance(env, dict) and (env.get("id") or env.get("tasks") or values.get("data"))
        ):
            raise BadInput("Choose an env, for example: rltrain algo=ppo env=CartPole-v1")
        choices = config.hydra.runtime.choices
        preset = "none" if self._lacks_default_preset(choices) else choices["preset"]
        if not self.has("preset", preset):
            known = [f"{a}/{n}" for a in self.options("algo") for n in self.options(f"preset/{a}")]
            raise BadInput(f"Unknown preset {preset}. {suggest(preset, [*known, 'none'])}")
        return values | {"preset": None if preset == "none" else preset}

    def options(self, group: str) -> list[str]:
        """The choices in a group."""
        if group not in self._options:
            with hydra_errors():
                self._options[group] = self.hydra.config_loader.get_group_options(
                    group, overrides=self._search_overrides
                )
        return self._options[group]

    def has(self, group: str, choice: str) -> bool:
        folder, _, name = f"{group}/{choice}".rpartition("/")
        return name in self.options(folder)

    def text_of(self, name: str) -> str:
        """The text of a config such as `algo/ppo`, with its comments. Empty if it has no file."""
        name = "config" if name == PRIMARY else name.removesuffix(".yaml")
        for folder in filter(None, [resources.files("rltrain.configs"), self._folder]):
            if (file := folder.joinpath(f"{name}.yaml")).is_file():
                return file.read_bytes().decode("utf-8-sig", errors="replace")
        return ""

    def _activate(self) -> None:
        """Hydra's store is global, and another composer may have written to it since."""
        ConfigStore.instance().store(PRIMARY, self._primary)

    def _lacks_default_preset(self, choices: Mapping[str, str]) -> bool:
        preset = choices["preset"]
        is_default = preset == f"{choices['algo']}/{choices['env']}"
        return is_default and "preset" not in self._chosen and not self.has("preset", preset)

    def _names_own_group(self, word: str) -> bool:
        """Whether the word adds a group from --config-dir, as in `+experiment=long`."""
        key = split(word)[0]
        return word.startswith("+") and key not in GROUPS and bool(self.options(key))


def overrides_of(config: DictConfig) -> list[str]:
    """What composes `config` again."""
    typed: Any = OmegaConf.to_container(config.hydra.overrides)
    return [*typed["hydra"], *typed["task"]]


def _families(config: DictConfig) -> list[str]:
    """The families of envs that share a preset, and that the config's env belongs to."""
    with hydra_errors():
        env_id, shows = (
            OmegaConf.select(config, key, throw_on_resolution_failure=False)
            for key in ("env.id", "env.kwargs.obs_type")
        )
    if game := game_named(env_id):
        return [game]
    if presets := preset_names(str(env_id), lambda: _has_a_gpu(config)):
        return presets
    return ["atari"] if names_atari(env_id) and shows != "ram" else []


def _has_a_gpu(config: DictConfig) -> bool:
    import torch  # only a simulator's preset depends on it

    device = str(OmegaConf.select(config, "device.training", throw_on_resolution_failure=False))
    return device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())


def _is_shipped(group: str, choice: str) -> bool:
    return resources.files("rltrain.configs").joinpath(group, f"{choice}.yaml").is_file()


def _offer(group: str, choice: str, config: dict[str, Any], package: str | None = None) -> None:
    """Add a choice that has no YAML file. To Hydra, a slash in it means a folder."""
    folder, _, name = f"{group}/{choice}".rpartition("/")
    ConfigStore.instance().store(f"{name}.yaml", config, folder, package or group)


@functools.cache
def _primary_config(chosen: frozenset[str]) -> DictConfig:
    text = resources.files("rltrain.configs").joinpath("config.yaml").read_text(encoding="utf-8")
    config: Any = OmegaConf.to_container(OmegaConf.create(text))

    def rank(entry: str | dict[str, Any]) -> int:
        name = entry if isinstance(entry, str) else next(iter(entry))
        if name.startswith("override"):
            return 3
        # Presets exist to refine the algo and the env, so those two stay in front of them.
        if name in chosen and name in ("network", "device"):
            return 2
        return 1 if name == FILE_GROUP else 0

    added = {_VARIANT_GROUP: None}, {FILE_GROUP: None}
    config["defaults"] = sorted([*config["defaults"], *added], key=rank)
    return OmegaConf.create(config)


def with_changes(
    values: dict[str, Any], overrides: Sequence[str], config_dir: str | None
) -> dict[str, Any]:
    """The stored `values`, changed by Hydra's `overrides`."""
    if not overrides:
        return values
    values = literal(values)
    if config_dir or "seed" not in values or re.search(r"\$\{|seed=", repr([values, overrides])):
        return _composed(values, overrides, config_dir)
    # Composing is slow, and most of a sweep's runs differ in the seed alone.
    key = repr([values | {"seed": 0}, overrides])
    if key not in _but_for_the_seed:
        _but_for_the_seed[key] = _composed(values, overrides, None)
    return copy.deepcopy(_but_for_the_seed[key]) | {"seed": values["seed"]}


def _composed(
    values: dict[str, Any], overrides: Sequence[str], config_dir: str | None
) -> dict[str, Any]:
    composer = Composer(overrides, config_dir)
    choice = composer.add_file("stored run", values | {"preset": None})
    composed = composer.values([f"{FILE_GROUP}={choice}", *overrides])
    return composed | {"preset": values.get("preset")}
