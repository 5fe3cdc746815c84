"""`rltrain tune`, and `-m hydra/sweeper=optuna`: from the command's words to a running search."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from hydra.utils import get_method, instantiate
from omegaconf import DictConfig, OmegaConf
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    check_distribution_compatibility,
)
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, Trial

from rltrain.cli.hydra.composer import FILE_GROUP
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.internals import Layer
from rltrain.cli.hydra.launcher import HydraLauncher
from rltrain.cli.hydra.overrides import GROUPS, for_hydra, parse_one, split
from rltrain.cli.hydra.sweep import SweptJobs, count_values, is_tune, read_sweep, samples, typed
from rltrain.config.limits import MOST_JOBS
from rltrain.config.nesting import is_under, leaves, merged
from rltrain.config.options import parse
from rltrain.config.user_overrides import UserOverrides
from rltrain.config.versions import VERSION, VERSION_KEY, stored_version, upgraded
from rltrain.errors import BadInput
from rltrain.reports.text import counted
from rltrain.runs.folder import config_text
from rltrain.runtime.stopping import Stop
from rltrain.runtime.storage import write_text
from rltrain.sweeps.folder import SweepFolder, folder_of
from rltrain.sweeps.job import Job, Order, refuse_runaway
from rltrain.sweeps.runner import Execution, Limits
from rltrain.sweeps.tuning.journal import JOURNAL_FILE, Journal
from rltrain.sweeps.tuning.plan import (
    EVALUATIONS,
    Objective,
    Plan,
    TuneOptions,
    make,
    read,
    refuse_changes,
)
from rltrain.sweeps.tuning.search import Search, work_elsewhere
from rltrain.sweeps.tuning.space import Range, Samplers, SweeperOptions
from rltrain.system.console import show

_MOST_KEYS_IN_A_NAME = 3
# What `hydra/sweeper=optuna` did before there was `rltrain tune`, and so still does.
_SWEEPERS_DEFAULTS = {"trials": 20, "prune": False, "reruns": 0}


class ComposedCandidates:
    """The `Candidates` of a command, whose jobs Hydra composes.

    `stored` is what `sweep.json` holds of a search that goes on. With `is_tune`, a command
    without ranges gets the shipped ones.
    """

    def __init__(
        self, swept: SweptJobs, sweeper: SweeperOptions, is_tune: bool, stored: dict[str, Any]
    ) -> None:
        self._swept = swept
        self._custom = None
        if sweeper.custom_search_space is not None:
            self._custom = _custom_space(sweeper.custom_search_space)
        self._stored_default: dict[str, Any] | None = None
        self.evaluates_often = False
        varied = {each.key_or_group: each for each in swept.space.swept}
        if shared := varied.keys() & TuneOptions.model_fields.keys():
            raise BadInput(f"{shared.pop()} is for the whole search. Give it one value.")
        # An env or a file has no default, so the first one stands in.
        self._fixed = [samples(varied[key])[0] for key in ("env", FILE_GROUP) if key in varied]
        self._fixed += [word for word in swept.space.overrides if split(word)[0] not in varied]
        self.default = self._composed([], "default")  # without any word of a trial
        if default := stored.get("default"):
            # Version 1 stored only trials, which differ from the default in the keys that vary.
            keys = [tuple(key.split(".")) for key in varied if key not in GROUPS]
            stale = UserOverrides([] if "version" in stored else keys)
            self._stored_default = stale.over(upgraded(default), self.default.values)
            self.default = self._composed([], "default")
        seeds = _seeds(varied.pop("seed")) if "seed" in varied else []
        self.seeds = seeds or [_whole(self.default.values["seed"])]
        taken = varied.keys() | {split(word)[0] for word in self._fixed}
        self.ranges = [each for each in sweeper.ranges(_hydras_name) if each.key not in taken]
        self.ranges += map(_range_of, varied.values())
        self.shipped: list[str] = []
        if is_tune and not (self.ranges or self._custom):
            shipped = stored.get("shipped") or self._shipped_words()
            self.shipped = [word for word in shipped if not self.is_chosen(split(word)[0])]
            self.ranges = parse_ranges(self.shipped)
        if not (self.ranges or self._custom):
            raise BadInput("Give the search a key to vary: 'algo.lr=tag(log,interval(1e-4,1e-2))'")
        seed = self.seeds[0] if is_tune else None
        self.samplers = Samplers(sweeper.sampler, self.ranges, seed, _make_sampler)

    def sampler(self, earlier: Sequence[FrozenTrial]) -> BaseSampler:
        """The sampler of the trial that follows the `earlier` ones."""
        return self.samplers.after(earlier)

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
        return self._swept.space.name(shown, seed, number)

    def job(self, name: str, words: Sequence[str], seed: int, label: str | None = None) -> Job:
        """The run with `words` over the untuned default. Raises `BadInput`."""
        named = [for_hydra(f"label={label}", sweeping=False)] if label else []
        job = self._composed([*words, *named, f"++seed={seed}"], name)
        steps = job.values["steps"]
        if (
            self.evaluates_often
            and not self.is_chosen("eval.every")
            and type(steps) in (int, float)
        ):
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
        words = [[_word(each.name, x) for x in each.telling_values()] for each in self.ranges]
        refuse_runaway(sum(len(each) - 1 for each in words))
        first = [each[0] for each in words]
        others = [
            [*first[:place], word, *first[place + 1 :]]
            for place, own in enumerate(words)
            for word in own[1:]
        ]
        name, seed = self._swept.space.name, self.seeds[0]
        points = [[]] if self.shipped else [first, *others]
        return [self.job(name(point, seed), point, seed) for point in points]

    def _composed(self, words: list[str], name: str) -> Job:
        # With `resume`, the composer traces which values the user chose.
        by_key = {split(word)[0]: word for word in [*self._fixed, *words, "++resume=auto"]}
        job = self._swept.job(list(by_key.values()), name)
        values = {k: value for k, value in job.values.items() if k not in TuneOptions.model_fields}
        # A search keeps its defaults through an upgrade, unless a trial chooses another group.
        changes_a_group = {split(word)[0] for word in words} & {*GROUPS, FILE_GROUP}
        if self._stored_default and job.chosen and not changes_a_group:
            values = job.chosen.over(self._stored_default, values)
        overrides = [word for key, word in by_key.items() if key not in TuneOptions.model_fields]
        return replace(job, values=values | {VERSION_KEY: VERSION}, overrides=overrides)

    def _shipped_words(self) -> list[str]:
        layers = self._swept.composer.layers(self.default.overrides)
        return shipped_ranges(layers, self.default.values)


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
    return [_range_of(parse_one(for_hydra(word, sweeping=True))) for word in words]


def _fitted(ranges: Mapping[str, str], keys: Any) -> Iterator[str]:
    """A preset may have put a number in the place of a schedule, or the other way round."""
    for key, text in ranges.items():
        if found := next((each for each in (key, f"{key}.start") if each in keys), None):
            yield f"{found}={text}"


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


def _sweeper_options(section: DictConfig) -> SweeperOptions:
    with hydra_errors():
        values: Any = OmegaConf.to_container(section, resolve=True)
    del values["_target_"]
    if values.get("storage"):
        raise BadInput("The study is kept in dir, as study.log. Remove the storage key.")
    if isinstance(values.get("direction"), list):
        raise BadInput("A search has one objective, its metric. Give one direction.")
    return parse(SweeperOptions, values, "hydra.sweeper")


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


def _hydras_name(key: str) -> str:
    return for_hydra(f"{key}=0", sweeping=False).partition("=")[0]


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


def run_search(swept: SweptJobs, words: Sequence[str]) -> int:
    """Start the search or go on with it, and return the exit status."""
    first = swept.job(swept.space.first())
    with folder_of([first], is_search=True) as folder:
        if folder.holds_sweep() and not first.values["resume"]:
            raise BadInput(
                f"{folder.shown} already holds a search. "
                "Add resume=auto to continue it, or choose another dir."
            )
        command = _Command(swept, words, folder)
        limits = Limits.of(first.values | {"jobs": first.values["jobs"] or command.sweeper.n_jobs})
        # Each job of a launcher is a worker, so all of them run at once.
        launcher = HydraLauncher(swept.composer, swept.config, folder, None)
        execution = Execution(folder, words, launcher, limits)
        command.check(execution)
        with execution.started(search=command.record):
            search, jobs = Search(command.plan, execution), limits.jobs or 1
            command.introduce(execution)
            if launcher.is_local:
                search.run_here(jobs)
            else:
                order = replace(execution.order, folder=folder.path)
                work = partial(_work, order, Path.cwd(), os.getpid())
                search.run_elsewhere(lambda: launcher.submit_workers(work, jobs, first.overrides))
            if not is_tune(words):
                _write_as_the_plugin_did(search, folder)
            return search.report(list_jobs=not is_tune(words))


class _Command:
    """The `plan` that the command `words` describes, and the `record` for `sweep.json`."""

    def __init__(self, swept: SweptJobs, words: Sequence[str], folder: SweepFolder) -> None:
        self._folder, self._notes = folder, list[str]()
        self.sweeper = sweeper = _sweeper_options(swept.config.hydra.sweeper)
        stored = read(folder)
        self._candidates = candidates = ComposedCandidates(swept, sweeper, is_tune(words), stored)
        first = swept.job(swept.space.first())
        with swept.composer.blaming_file(first.overrides):
            options = self._options(first.values, {} if is_tune(words) else _SWEEPERS_DEFAULTS)
        candidates.samplers.plan_for(options.trials)
        candidates.evaluates_often = options.prune or is_tune(words)
        log_keys = first.values["env"].get("log_keys")
        log_keys = list(map(str, log_keys)) if isinstance(log_keys, list) else []
        self.plan = Plan(
            options,
            Objective.of(options.metric, options.better, log_keys),
            candidates,
            candidates.seeds,
            1 if is_tune(words) else 0,
            sweeper.study_name or "rltrain",
            sweeper.max_failure_rate,
        )
        searched = [each.key for each in candidates.ranges]
        default = candidates.default.values
        self.record = make(words, self.plan, default, searched, candidates.shipped)
        refuse_changes(stored, self.record)

    def check(self, execution: Execution) -> None:
        """Raise the `BadInput` that would fail many trials. Writes nothing."""
        plan, candidates = self.plan, self._candidates
        jobs = candidates.probes()
        if plan.options.reruns and not candidates.shipped:
            jobs.append(candidates.job("default", [], plan.seeds[0]))
        if not all(job.values["eval"]["episodes"] for job in execution.check(jobs)):
            raise BadInput("A search needs each trial's final return. Remove eval.episodes=0.")
        if (path := self._folder.path / JOURNAL_FILE).exists():
            trials = Journal(path, plan.study_name).frozen_trials()
            for each in candidates.ranges:
                for earlier in {t.distributions.get(each.name) for t in trials} - {None}:
                    _refuse_another_kind(each.key, earlier, each.distribution)

    def introduce(self, execution: Execution) -> None:
        """Say what is about to run."""
        plan, jobs = self.plan, execution.limits.jobs or 1
        aim = f"{'lowest' if plan.objective.lower_leads else 'highest'} {plan.objective.name}"
        seeds = f", each the mean of {len(plan.seeds)} seeds" if len(plan.seeds) > 1 else ""
        where = f"{jobs} at a time" if execution.is_local else f"on {counted(jobs, 'worker')}"
        trials = counted(plan.options.trials, "trial")
        lines = [f"Searching for the {aim}: {trials}{seeds}, {where}, in {self._folder.shown}"]
        lines += [f"  {word}" for word in self._candidates.shipped]
        show("\n".join([*lines, *(f"Note: {note}" for note in self._notes)]), sys.stderr)

    def _options(self, values: dict[str, Any], defaults: dict[str, Any]) -> TuneOptions:
        sweeper, given = self.sweeper, dict[str, Any]()
        if sweeper.n_trials:
            given["trials"] = sweeper.n_trials
        if sweeper.direction:
            given["better"] = "lower" if sweeper.direction == "minimize" else "higher"
        # A slip such as `trails` gets its hint from here too, since no run knows these keys.
        own = (key for key in values if get_close_matches(key, TuneOptions.model_fields, 1, 0.8))
        given |= {key: values[key] for key in own}
        options = parse(TuneOptions, defaults | given)
        if "rerun_seeds" in given and not options.reruns:
            raise BadInput("rerun_seeds has no effect with reruns=0. Remove it, or set reruns=3.")
        trials = int(min(options.trials, self._candidates.samplers.most_trials()))
        reruns = (options.reruns + 1) * options.rerun_seeds if options.reruns else 0
        for count, noun in ((trials, "trials"), (reruns, "reruns")):
            if count > MOST_JOBS:
                raise BadInput(
                    f"The search has {count:,} {noun}, and the limit is {MOST_JOBS:,}. Lower it."
                )
        prune = options.prune and self._can_prune(self._candidates.default, "prune" in given)
        return options.model_copy(update={"trials": trials, "prune": prune})

    def _can_prune(self, default: Job, is_asked_for: bool) -> bool:
        if default.values["eval"].get("every") == 0 and self._candidates.is_chosen("eval.every"):
            if is_asked_for:
                raise BadInput("prune=true needs periodic evaluations. Remove eval.every=0.")
            self._notes.append("No trial is pruned, because eval.every is 0.")
            return False
        if default.values["algo"].get("cost_limit") is not None and not is_asked_for:
            self._notes.append(
                "No trial is pruned, since early returns favour those that break the cost limit. "
                "prune=true prunes all the same."
            )
            return False
        return True


def _work(order: Order, directory: Path, launcher_pid: int) -> Stop | None:
    """A worker, perhaps on another machine. It reads the command again, and the files it names."""
    with chdir(directory):
        command = _Command(read_sweep(order.command), order.command, SweepFolder(order.folder))
        return work_elsewhere(command.plan, order, launcher_pid)


def _refuse_another_kind(key: str, before: Any, now: Any) -> None:
    try:
        check_distribution_compatibility(before, now)
    except ValueError:
        raise BadInput(
            f"The choices or the kind of range of {key} cannot change in a search; the ends of "
            "a range can. Keep it as it was, or start a new search in another dir."
        ) from None


def _write_as_the_plugin_did(search: Search, folder: SweepFolder) -> None:
    """Scripts may read this file of Hydra's former Optuna plugin."""
    if ranked := search.standings().ranked:
        best = {
            "name": "optuna",
            "best_params": search.best_params(),
            "best_value": ranked[0].score,
        }
        write_text(folder.path / "optimization_results.yaml", config_text(best))
