"""The ranges that a search draws from, and the samplers that draw."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from optuna import samplers
from optuna.distributions import (
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, Trial

from rltrain.config.options import Count, Options, Share, parse
from rltrain.errors import BadInput, import_extra
from rltrain.sweeps.job import refuse_runaway

_SECTION = "hydra.sweeper"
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
    def of_options(cls, name: str, options: RangeOptions) -> "Range":
        """From an entry of `hydra.sweeper.search_space`."""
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
            raise BadInput(
                f"Cannot use hydra.sweeper.search_space.{name.lstrip('+')}: {error}"
            ) from None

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

    def telling_values(self) -> Sequence[Any]:
        """Those that show a mistake early: each choice, or both ends."""
        each = self.distribution
        return each.choices if isinstance(each, CategoricalDistribution) else (each.low, each.high)

    def grid(self) -> Sequence[Any]:
        """Its values in a grid, where a range stops before its end."""
        each = self.distribution
        if isinstance(each, CategoricalDistribution):
            return each.choices
        if each.step is None:
            raise BadInput(f"A grid cannot cover an interval. List the values of {self.key}.")
        refuse_runaway(count := max(round((each.high - each.low) / each.step), 1))
        return [each.low + place * each.step for place in range(count)]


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

    def ranges(self, name_of: Callable[[str], str]) -> list[Range]:
        """Those of `search_space`."""
        return [
            Range.of_options(
                name_of(key), parse(RangeOptions, entry, f"{_SECTION}.search_space.{key}")
            )
            for key, entry in (self.search_space or {}).items()
        ]


class Samplers:
    """Makes a sampler for each trial, so that its draw depends on the journal alone.

    Workers, and a search that resumes, then never repeat a trial. `seed` serves if `settings`,
    which are `hydra.sweeper.sampler`, name none.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        ranges: Sequence[Range],
        seed: int | None,
        make: Callable[[dict[str, Any]], samplers.BaseSampler],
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
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the first trial says so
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
