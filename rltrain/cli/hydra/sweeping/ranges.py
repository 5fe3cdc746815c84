"""The ranges that a search draws from, as Optuna's distributions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal

import yaml
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna import Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rltrain.cli.hydra.internals import Layer
from rltrain.cli.hydra.overrides import for_hydra, parse_one
from rltrain.cli.hydra.sweeping.swept_keys import count_values, refuse_runaway, typed
from rltrain.config.nesting import leaves
from rltrain.config.options import Options
from rltrain.errors import BadInput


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
    def of_word(cls, swept: Override) -> "Range":
        """From a word such as `algo.lr=interval(0,1)`."""
        try:
            return cls(swept.get_key_element(), _distribution(swept))
        except ValueError as error:
            raise BadInput(f"Cannot search {typed(swept)}: {error}") from None

    @classmethod
    def of_options(cls, key: str, options: RangeOptions) -> "Range":
        """From an entry of `hydra.sweeper.search_space`."""
        name = for_hydra(f"{key}=0", sweeping=False).partition("=")[0]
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
            raise BadInput(f"Cannot use hydra.sweeper.search_space.{key}: {error}") from None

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


def shipped_ranges(layers: Sequence[Layer], values: Mapping[str, Any]) -> list[str]:
    """The words in `configs/search/` for the algorithm, or for the nearest that it builds on.

    `layers` have composed `values`. Where those hold a schedule, its start is searched.
    """
    lineage = [layer.path.removesuffix(".yaml") for layer in layers if layer.path[:5] == "algo/"]
    folder = resources.files("rltrain.configs") / "search"
    files = (folder / f"{path.removeprefix('algo/')}.yaml" for path in reversed(lineage))
    file = next((each for each in files if each.is_file()), None)
    ranges = yaml.safe_load(file.read_text(encoding="utf-8")) if file else {}
    return list(_fitted(ranges, dict(leaves(values)).keys()))


def parse_ranges(words: Sequence[str]) -> list[Range]:
    """From words as the user would type them."""
    return [Range.of_word(parse_one(for_hydra(word, sweeping=True))) for word in words]


def _fitted(ranges: Mapping[str, str], keys: Any) -> Iterator[str]:
    """A preset may have put a number in the place of a schedule, or the other way round."""
    for key, text in ranges.items():
        if found := next((each for each in (key, f"{key}.start") if each in keys), None):
            yield f"{found}={text}"


def _distribution(swept: Override) -> BaseDistribution:
    sweep: Any = swept.value()
    if isinstance(sweep, IntervalSweep):
        ends: Any = sweep.start, sweep.end
        kind = IntDistribution if all(type(end) is int for end in ends) else FloatDistribution
        return kind(ends[0], ends[1], log="log" in sweep.tags)
    if isinstance(sweep, RangeSweep) and not sweep.shuffle:
        numbers: Any = sweep.start, sweep.stop, sweep.step
        kind = IntDistribution if all(type(each) is int for each in numbers) else FloatDistribution
        return kind(numbers[0], numbers[1], step=numbers[2])
    refuse_runaway(count_values(swept))
    choices: Any = list(swept.sweep_iterator(Transformer.encode))
    return CategoricalDistribution(choices)
