"""`rltrain tune`, and `-m hydra/sweeper=optuna`: from the command's words to a running search."""

import math
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from hydra.utils import get_method, instantiate
from omegaconf import DictConfig
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler
from optuna.trial import Trial

from rltrain.cli.hydra.composer import FILE_GROUP
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.launcher import HydraLauncher
from rltrain.cli.hydra.overrides import GROUPS, for_hydra, parse_one, split
from rltrain.cli.hydra.sweep import SweptJobs, count_values, first_word, is_tune, read_sweep, typed
from rltrain.config.migrations import VERSION, VERSION_KEY, stored_version
from rltrain.config.nesting import is_under, merged
from rltrain.errors import BadInput
from rltrain.runtime.stopping import Stop
from rltrain.sweeps.folder import SweepFolder, sweep_folder
from rltrain.sweeps.job import Job, SweepContext, refuse_runaway
from rltrain.sweeps.runner import Limits, SweepRunner
from rltrain.sweeps.tuning.migrations import stored_search
from rltrain.sweeps.tuning.plan import EVALUATIONS, SearchPlan, TuneOptions, refuse_changes
from rltrain.sweeps.tuning.search import Search, work_elsewhere
from rltrain.sweeps.tuning.space import Range, Samplers, SweeperOptions, shipped_ranges

_MOST_KEYS_IN_A_NAME = 3


def run_search(swept: SweptJobs, words: Sequence[str]) -> int:
    first = swept.job(swept.keys.first())
    with sweep_folder([first], is_search=True) as folder:
        plan = plan_search(swept, words, folder)
        limits = Limits.of(first.values | {"jobs": first.values["jobs"] or plan.sweeper.n_jobs})
        # Each job of a launcher is a worker, so all of them run at once.
        launcher = HydraLauncher(swept.composer, swept.config, folder, None)
        runner = SweepRunner(folder, words, launcher, limits)
        work = partial(_work, replace(runner.context, folder=folder.path), Path.cwd())
        return Search(plan, runner).run(work, first.overrides)


def plan_search(swept: SweptJobs, words: Sequence[str], folder: SweepFolder) -> SearchPlan:
    """The search that the command `words` describes, and that `folder` may hold already."""
    sweeper = SweeperOptions.of(swept.sweeper_section())
    space = ComposedSpace(swept, sweeper, is_tune(words), folder)
    first = swept.job(swept.keys.first())
    with swept.composer.blaming_file(first.overrides):
        plan = SearchPlan(space, first.values, sweeper, is_tune(words))
    refuse_changes(space.stored, plan.entry(words))
    return plan


def _work(context: SweepContext, directory: Path, number: int) -> Stop | None:
    """A worker, perhaps on another machine. It reads the command again, and the files it names."""
    with chdir(directory):
        swept = read_sweep(context.command)
        plan = plan_search(swept, context.command, SweepFolder(context.folder))
        return work_elsewhere(plan, context)


class ComposedSpace:
    """The `SearchSpace` of a command, whose jobs Hydra composes.

    `stored` is what `folder` holds of a search that goes on. With `is_tune`, a command without
    ranges gets the shipped ones.
    """

    def __init__(
        self, swept: SweptJobs, sweeper: SweeperOptions, is_tune: bool, folder: SweepFolder
    ) -> None:
        self._swept, custom = swept, sweeper.custom_search_space
        self._custom = None if custom is None else _custom_space(custom)
        self.stored: dict[str, Any] = {}
        self.evaluates_often = False
        varied = {each.key_or_group: each for each in swept.keys.swept}
        if shared := varied.keys() & TuneOptions.model_fields.keys():
            raise BadInput(f"{shared.pop()} is for the whole search. Give it one value.")
        # An env or a file has no default, so the first one stands in.
        self._fixed = [first_word(varied[key]) for key in ("env", FILE_GROUP) if key in varied]
        self._fixed += [word for word in swept.keys.overrides if split(word)[0] not in varied]
        self.default = self._composed([], "default")  # without any word of a trial
        self.stored = stored_search(folder, self.default.values, varied.keys() - set(GROUPS))
        if "default" in self.stored:
            self.default = self._composed([], "default")
        seeds = _seeds(varied.pop("seed")) if "seed" in varied else []
        self.seeds = seeds or [_whole(self.default.values["seed"])]
        taken = varied.keys() | {split(word)[0] for word in self._fixed}
        listed = [
            Range.of_entry(for_hydra(f"{key}=0", sweeping=False).partition("=")[0], entry)
            for key, entry in (sweeper.search_space or {}).items()
        ]
        self.ranges = [each for each in listed if each.key not in taken]
        self.ranges += map(_range_of, varied.values())
        self.shipped: list[str] = []
        if is_tune and not (self.ranges or self._custom):
            shipped = self.stored.get("shipped") or self._shipped_words()
            self.shipped = [word for word in shipped if not self.is_chosen(split(word)[0])]
            self.ranges = [_range_of(parse_one(for_hydra(w, sweeping=True))) for w in self.shipped]
        if not (self.ranges or self._custom):
            raise BadInput("Give the search a key to vary: 'algo.lr=tag(log,interval(1e-4,1e-2))'")
        seed = self.seeds[0] if is_tune else None
        self.samplers = Samplers(sweeper.sampler, self.ranges, seed, _make_sampler)

    def suggest(self, trial: Trial) -> list[str]:
        """The trial's words. The shipped ranges give three digits, which can be read and typed."""
        for each in self.ranges:
            each.suggest(trial)
        if self._custom:
            self._custom(self._swept.config, trial)
        own = {each.name for each in self.ranges}
        return [
            _word(name, float(f"{value:.3g}") if self.shipped and type(value) is float else value)
            if name in own
            else for_hydra(_word(name, value), sweeping=False)
            for name, value in trial.params.items()
        ]

    def name(self, number: int, words: Sequence[str], seed: int) -> str:
        """The folder of one of a trial's runs. It has the trial's values if they are few."""
        shown = words if len(words) <= _MOST_KEYS_IN_A_NAME else []
        return self._swept.keys.name(shown, seed, number)

    def job(self, name: str, words: Sequence[str], seed: int, label: str | None = None) -> Job:
        named = [for_hydra(f"label={label}", sweeping=False)] if label else []
        job = self._composed([*words, *named, f"++seed={seed}"], name)
        steps = job.values["steps"]
        sets_interval = self.evaluates_often and not self.is_chosen("eval.every")
        if sets_interval and type(steps) in (int, float):
            every = {"eval": {"every": math.ceil(steps / EVALUATIONS)}}
            return replace(job, values=merged(job.values, every))
        return job

    def is_chosen(self, key: str) -> bool:
        """Whether the user has set the key. A run's `config.yaml` sets all, and so chooses none."""
        if any(stored_version(file.values) for file in self._swept.composer.files.values()):
            typed_keys = [split(word)[0] for word in self._fixed if split(word)[0] not in GROUPS]
            return any(is_under(key, each) or is_under(each, key) for each in typed_keys)
        chosen = self.default.chosen
        return bool(chosen and chosen.holds(*key.split(".")))

    def probes(self) -> list[Job]:
        """Jobs that show a search's mistakes early: each choice and each end of a range, once."""
        words = [[_word(each.name, x) for x in each.boundary_values()] for each in self.ranges]
        refuse_runaway(sum(len(each) - 1 for each in words))
        first = [each[0] for each in words]
        others = [
            [*first[:place], word, *first[place + 1 :]]
            for place, own in enumerate(words)
            for word in own[1:]
        ]
        name, seed = self._swept.keys.name, self.seeds[0]
        points = [[]] if self.shipped else [first, *others]
        return [self.job(name(point, seed), point, seed) for point in points]

    def _composed(self, words: list[str], name: str) -> Job:
        # With `resume`, the composer traces which values the user chose.
        by_key = {split(word)[0]: word for word in [*self._fixed, *words, "++resume=auto"]}
        job = self._swept.job(list(by_key.values()), name)
        values = {k: value for k, value in job.values.items() if k not in TuneOptions.model_fields}
        # A search keeps its defaults through an upgrade, unless a trial chooses another group.
        changes_a_group = {split(word)[0] for word in words} & {*GROUPS, FILE_GROUP}
        if "default" in self.stored and job.chosen and not changes_a_group:
            values = job.chosen.over(self.stored["default"], values)
        overrides = [word for key, word in by_key.items() if key not in TuneOptions.model_fields]
        return replace(job, values=values | {VERSION_KEY: VERSION}, overrides=overrides)

    def _shipped_words(self) -> list[str]:
        paths = [layer.path for layer in self._swept.composer.layers(self.default.overrides)]
        lineage = [path.removeprefix("algo/") for path in paths if path.startswith("algo/")]
        return shipped_ranges(lineage, self.default.values)


def _range_of(swept: Override) -> Range:
    """From a word such as `algo.lr=interval(0,1)`."""
    try:
        return Range(swept.get_key_element(), _distribution(swept))
    except ValueError as error:
        raise BadInput(f"Cannot search {typed(swept)}: {error}") from None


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


def _custom_space(name: str) -> Callable[[DictConfig, Trial], None]:
    """The user's function that draws further keys."""
    try:
        return get_method(name)
    except (ImportError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise BadInput(f"Cannot use hydra.sweeper.custom_search_space: {reason}") from None


def _make_sampler(settings: dict[str, Any]) -> BaseSampler:
    with hydra_errors():
        return instantiate(settings, _convert_="all")


def _word(name: str, value: Any) -> str:
    return f"{name}={'null' if value is None else value}"


def _seeds(swept: Any) -> list[int]:
    if swept.is_interval_sweep():
        raise BadInput(f"{typed(swept)} would search for a lucky seed. List them: seed=1,2,3")
    refuse_runaway(count_values(swept))
    with hydra_errors():
        seeds = list(map(_whole, swept.sweep_iterator()))
    if len(set(seeds)) < len(seeds):
        raise BadInput(f"{typed(swept)} has a seed twice. List each once.")
    return seeds


def _whole(seed: Any) -> int:
    if type(seed) not in (int, float) or seed < 0 or not float(seed).is_integer():
        raise BadInput(f"seed={seed} should be a whole number, from 0 on.")
    return int(seed)
