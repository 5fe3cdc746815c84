"""From a sweep's words to its jobs: what varies, each job's config, and its name."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import FILE_GROUP, Composer
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.internals import BasicSweeper
from rltrain.cli.hydra.overrides import parse_one, split
from rltrain.cli.hydra.references import plain_values
from rltrain.config.references import literal
from rltrain.config.secrets import fingerprint, hidden_in_words
from rltrain.config.user_overrides import UserOverrides
from rltrain.errors import BadInput
from rltrain.runs.folder import folder_name
from rltrain.sweeps.job import SHARED_KEYS, Job, refuse_runaway, with_digest

_LONGEST_NAME = 150  # bytes


class SweptKeys:
    """`overrides` leave out Hydra's own. For a key that is given twice, the later wins."""

    def __init__(self, overrides: Sequence[str], files: Mapping[str, Path]) -> None:
        by_key: dict[str, str] = {}
        for word in overrides:
            by_key.pop(split(word)[0], None)
            by_key[split(word)[0]] = word
        self.overrides = list(by_key.values())
        with hydra_errors():
            self._parsed = [parse_one(word) for word in self.overrides]
        self.swept = [each for each in self._parsed if each.is_sweep_override()]
        self._fixed = set(by_key) - {each.key_or_group for each in self.swept}
        self._files = files
        for each in self.swept:
            if each.key_or_group in SHARED_KEYS:
                raise BadInput(f"{each.key_or_group} is for the whole sweep. Give it one value.")
            if count_values(each) == 0:
                raise BadInput(f"{typed(each)} holds no value. A range stops before its end.")

    def first(self) -> list[str]:
        return list(map(first_word, self._parsed))

    def grid(self) -> list[list[str]]:
        """The overrides of every job."""
        for each in self.swept:
            if each.is_interval_sweep():
                raise BadInput(
                    f"{typed(each)} is for a search: rltrain tune. "
                    "Add hydra/sweeper=optuna to search with -m, or list the values."
                )
        refuse_runaway(math.prod(map(count_values, self.swept)))
        with hydra_errors():
            return BasicSweeper.split_arguments(self._parsed, None)[0]

    def name(self, overrides: Sequence[str], seed: Any, trial: int | None = None) -> str:
        """What varies, and always the seed, so that more seeds can be added later."""
        varying = {key: value for key, value in map(split, overrides) if key not in self._fixed}
        varying.pop("seed", None)
        parts = [self._part(key, value, trial is not None) for key, value in varying.items()]
        prefix = [] if trial is None else [f"trial={trial}"]
        name = folder_name(",".join([*prefix, *parts, f"seed={seed}"])).lstrip(".-_")
        if len(name.encode()) > _LONGEST_NAME:
            return with_digest(name.encode()[:_LONGEST_NAME].decode(errors="ignore"), name)
        return name

    def _part(self, key: str, value: str, rounded: bool) -> str:
        if key == FILE_GROUP:
            path = self._files[value]
            alone = sum(other.stem == path.stem for other in self._files.values()) == 1
            return path.stem if alone else str(path.with_suffix(""))
        value = unquote(value) if key == "env" else value
        if key == "env" and ".py:" in value:
            value = Path(value).name
        elif hidden_in_words([word := f"{key}={value}"]) != [word]:
            return f"{key}=hidden-{fingerprint(value)}"  # trackers show the name
        elif rounded and isinstance(number := parse_one(f"key={value}").value(), float):
            value = f"{number:.4g}"
        return f"{key}={folder_name(value)}"


class SweptJobs:
    """Composes the jobs of a command whose `overrides` give some keys several values.

    `config` is Hydra's config of the sweep itself, and `keys` are what the sweep varies.
    """

    def __init__(self, composer: Composer, overrides: Sequence[str]) -> None:
        self.composer = composer
        self._hydra_overrides = [word for word in overrides if _is_hydras(word)]
        overrides = [word for word in overrides if not _is_hydras(word)]
        files = {choice: file.path for choice, file in composer.files.items()}
        self.config = self._sweep_config(SweptKeys(overrides, files).first())
        # The sweeper's own parameters are words like any others, which the command line beats.
        sweeper = self.config.hydra.sweeper
        params = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        self.keys = SweptKeys([*composer.read([], params, sweeping=True), *overrides], files)
        self.config.hydra.overrides.task = literal(self.keys.overrides)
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
        name = name or self.keys.name(overrides, values.get("seed"))
        return Job(name, values, list(overrides), environment, chosen=chosen)

    def sweeper_section(self) -> dict[str, Any]:
        """The keys of `hydra.sweeper`, as plain values."""
        with hydra_errors():
            values: Any = OmegaConf.to_container(self.config.hydra.sweeper, resolve=True)
        del values["_target_"]
        return values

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


def read_sweep(words: Sequence[str]) -> SweptJobs:
    """The jobs that the whole command `words` describes."""
    if is_tune(words):
        for word in words:
            if word.partition("=")[0] in ("--cfg", "-c", "--info", "-i", "--run", "-r"):
                raise BadInput(f"{word} is for a single run. Leave out {word}, or tune.")
        words = ["-m", "hydra/sweeper=optuna", *words[1:]]
    flags = read_training_flags(words)
    given = flags.overrides
    if any(word.startswith("trials=") for word in given):  # so that the later of the two wins
        given = [word.replace("hydra.sweeper.n_trials=", "trials=") for word in given]
    composer = Composer(given, flags.config_dir)
    return SweptJobs(composer, composer.read(flags.files, given, sweeping=True))


def is_tune(words: Sequence[str]) -> bool:
    """Whether the command is `rltrain tune`, and not `-m`."""
    return words[0] == "tune"


def count_values(swept: Override) -> float:
    """How many values it has, without listing a range, which may be huge."""
    sweep = swept.value()
    if isinstance(sweep, IntervalSweep):
        return math.inf
    if isinstance(sweep, RangeSweep):
        assert sweep.start is not None
        assert sweep.stop is not None
        if sweep.step == 0:
            raise BadInput(f"{typed(swept)} has a step of 0. Write range(START,STOP,STEP).")
        steps = (sweep.stop - sweep.start) / sweep.step
        return max(math.ceil(steps), 0) if math.isfinite(steps) else math.inf
    with hydra_errors():
        return len(list(swept.sweep_string_iterator()))


def first_word(override: Override) -> str:
    """The override with its only value, its first choice, or the start of its range."""
    if not override.is_sweep_override():
        return str(override.input_line)
    if isinstance(sweep := override.value(), IntervalSweep | RangeSweep):
        return f"{override.get_key_element()}={sweep.start}"
    return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"


def typed(override: Override) -> str:
    """The word as the user wrote it."""
    return str(override.input_line).lstrip("+")


def _is_hydras(word: str) -> bool:
    return split(word)[0].startswith(("hydra.", "hydra/"))
