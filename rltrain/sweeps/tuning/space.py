"""The ranges that a search draws from, and the samplers that draw."""

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal, Protocol

import yaml
from optuna import samplers
from optuna.distributions import (
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    check_distribution_compatibility,
)
from optuna.trial import FrozenTrial, Trial

from rltrain.config.nesting import leaves
from rltrain.config.options import Count, Options, Share, parse
from rltrain.errors import BadInput, import_extra
from rltrain.sweeps.job import Job, refuse_runaway

_TRIALS_PER_MEMBER = 10  # of NSGA-II's population, to which a pruned trial adds nothing


class RangeOptions(Options):
    """An entry of `hydra.sweeper.search_space`."""

    type: Literal["int", "float", "categorical"]
    choices: list[Any] | None = None
    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = None


@dataclass(frozen=True)
class Range:
    """The values of one key. `name` is the key as Hydra takes it, such as `++algo.lr`."""

    name: str
    distribution: Any  # a `BaseDistribution`, whose kinds have different fields

    @classmethod
    def of_entry(cls, name: str, entry: dict[str, Any]) -> "Range":
        """From an entry of `hydra.sweeper.search_space`."""
        section = f"hydra.sweeper.search_space.{name.lstrip('+')}"
        options = parse(RangeOptions, entry, section)
        low, high, log, step = options.low, options.high, options.log, options.step
        try:
            if options.type == "categorical":
                return cls(name, CategoricalDistribution(options.choices or []))
            if low is None or high is None:
                raise ValueError("It needs low and high.")
            if options.type == "int":
                return cls(name, IntDistribution(int(low), int(high), log, int(step or 1)))
            return cls(name, FloatDistribution(low, high, log, step))
        except ValueError as error:
            raise BadInput(f"Cannot use {section}: {error}") from None

    @property
    def key(self) -> str:
        """The config's key."""
        return self.name.lstrip("+")

    def suggest(self, trial: Trial) -> None:
        """Have Optuna draw the trial's value."""
        each = self.distribution
        if isinstance(each, CategoricalDistribution):
            trial.suggest_categorical(self.name, each.choices)
        elif isinstance(each, IntDistribution):
            trial.suggest_int(self.name, each.low, each.high, step=each.step, log=each.log)
        else:
            trial.suggest_float(self.name, each.low, each.high, step=each.step, log=each.log)

    def boundary_values(self) -> Sequence[Any]:
        """Those that show a mistake early: each choice, or both ends."""
        each = self.distribution
        return each.choices if isinstance(each, CategoricalDistribution) else (each.low, each.high)

    def refuse_another_kind(self, earlier: Sequence[FrozenTrial]) -> None:
        """Raise `BadInput` if the `earlier` trials drew the key from another kind of range."""
        try:
            for before in {t.distributions[self.name] for t in earlier if self.name in t.params}:
                check_distribution_compatibility(before, self.distribution)
        except ValueError:
            raise BadInput(
                f"The choices or the kind of range of {self.key} cannot change in a search; the "
                "ends of a range can. Keep it as it was, or start a new search in another dir."
            ) from None

    def grid(self) -> Sequence[Any]:
        """Its values in a grid, where a range stops before its end."""
        each = self.distribution
        if isinstance(each, CategoricalDistribution):
            return each.choices
        if each.step is None:
            raise BadInput(f"A grid cannot cover an interval. List the values of {self.key}.")
        refuse_runaway(count := max(round((each.high - each.low) / each.step), 1))
        return [each.low + place * each.step for place in range(count)]


def shipped_ranges(lineage: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """The words in `configs/search/` for the last algorithm of `lineage` that has a file there.

    Where the config's `values` hold a schedule, as a preset may, its start is searched.
    """
    folder = resources.files("rltrain.configs") / "search"
    files = (folder / f"{name.removesuffix('.yaml')}.yaml" for name in reversed(lineage))
    file = next((each for each in files if each.is_file()), None)
    ranges = yaml.safe_load(file.read_text(encoding="utf-8")) if file else {}
    known = dict(leaves(values))
    return [
        f"{name}={text}"
        for key, text in ranges.items()
        for name in (key, f"{key}.start")
        if name in known
    ]


class SweeperOptions(Options):
    """The `hydra.sweeper` section of a search. A user's own file of it may lack any key."""

    sampler: dict[str, Any] = {"_target_": "optuna.samplers.TPESampler"}  # noqa: RUF012
    n_trials: Count | None = None
    n_jobs: Count | None = None
    direction: Literal["minimize", "maximize"] | None = None
    params: dict[str, Any] | None = None
    search_space: dict[str, dict[str, Any]] | None = None
    custom_search_space: str | None = None
    max_failure_rate: Share = 1.0
    study_name: str | None = None
    storage: None = None

    @classmethod
    def of(cls, section: dict[str, Any]) -> "SweeperOptions":
        if section.get("storage"):
            raise BadInput("The study is kept in dir, as study.log. Remove the storage key.")
        if isinstance(section.get("direction"), list):
            raise BadInput("A search has one objective, its metric. Give one direction.")
        return parse(cls, section, "hydra.sweeper")


class Samplers:
    """Makes a sampler for each trial, so that its draw depends on the journal alone.

    Workers, and a search that resumes, then never repeat a trial. `seed` serves if `settings`,
    which are `hydra.sweeper.sampler`, name none. `make` turns settings into a sampler.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        ranges: Sequence[Range],
        seed: int | None,
        make: Callable[..., Any],
    ) -> None:
        self._make = make
        self._settings = {key: value for key, value in settings.items() if value is not None}
        if "n_ehvi_candidates" in self._settings:
            self._settings["n_ei_candidates"] = self._settings.pop("n_ehvi_candidates")
        self._seed = self._settings.get("seed", seed) if "seed" in settings else None
        self._kind = kind = str(settings.get("_target_")).rpartition(".")[2]
        self._grid = {each.name: each.grid() for each in ranges} if kind == "GridSampler" else None
        if kind == "CmaEsSampler":
            import_extra("cmaes", "optuna")
        with warnings.catch_warnings(action="ignore"):  # the first trial says so
            self.after([])

    def most_trials(self) -> float:
        """How many different trials there are."""
        return math.inf if self._grid is None else math.prod(map(len, self._grid.values()))

    def plan_for(self, trials: int) -> None:
        """Optuna's defaults suit thousands of trials, and would draw a short search at random."""
        if self._kind == "NSGAIISampler":
            population = min(max(trials // _TRIALS_PER_MEMBER, 4), 50)
            self._settings.setdefault("population_size", population)
        elif self._kind == "CmaEsSampler":
            self._settings.setdefault("consider_pruned_trials", True)

    def after(self, earlier: Sequence[FrozenTrial]) -> samplers.BaseSampler:
        """The sampler of the trial that follows the `earlier` ones."""
        if (grid := self._grid) is not None:
            # As text, since NaN differs from itself.
            tried = {repr(tuple(map(each.params.get, grid))) for each in earlier}
            point = next(x for x in itertools.product(*grid.values()) if repr(x) not in tried)
            fixed = dict(zip(grid, point, strict=True))
            return samplers.PartialFixedSampler(fixed, samplers.RandomSampler())
        seed = {} if self._seed is None else {"seed": (self._seed * 1009 + len(earlier)) % 2**32}
        return self._make(self._settings | seed)


class SearchSpace(Protocol):
    """Draws a trial's `key=value` words, and makes jobs of them."""

    default: Job  # the untuned run
    seeds: list[int]  # a trial's score is the mean over these
    ranges: list[Range]
    shipped: list[str]  # the words of the ranges, if the user has given none
    samplers: Samplers
    evaluates_often: bool  # whether a job evaluates after each tenth, unless eval.every is set

    def suggest(self, trial: Trial) -> list[str]:
        """The trial's words."""

    def name(self, number: int, words: Sequence[str], seed: int) -> str:
        """The folder of one of a trial's runs."""

    def job(self, name: str, words: Sequence[str], seed: int, label: str | None = None) -> Job:
        """The run with `words` over the untuned default. Raises `BadInput`."""

    def is_chosen(self, key: str) -> bool:
        """Whether the user has set the key."""

    def probes(self) -> list[Job]:
        """Jobs that show a search's mistakes early."""
