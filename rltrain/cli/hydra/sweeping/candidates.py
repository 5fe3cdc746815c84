"""A search's candidates: the untuned default, and the words that are drawn to go over it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, Trial

from rltrain.cli.hydra.composer import FILE_GROUP
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.overrides import GROUPS, for_hydra, split
from rltrain.cli.hydra.sweeping.optuna_settings import Samplers, SweeperOptions
from rltrain.cli.hydra.sweeping.ranges import Range, parse_ranges, shipped_ranges
from rltrain.cli.hydra.sweeping.swept_jobs import SweptJobs
from rltrain.cli.hydra.sweeping.swept_keys import count_values, refuse_runaway, samples, typed
from rltrain.config.nesting import is_under, merged
from rltrain.config.user_overrides import UserOverrides
from rltrain.config.versions import VERSION, VERSION_KEY, stored_version, upgraded
from rltrain.errors import BadInput
from rltrain.sweeps.job import Job
from rltrain.sweeps.tuning.plan import EVALUATIONS, TuneOptions

_MOST_KEYS_IN_A_NAME = 3


class ComposedCandidates:
    """The `Candidates` of a command, whose jobs Hydra composes.

    `stored` is what `sweep.json` holds of a search that goes on. With `is_tune`, a command
    without ranges gets the shipped ones.
    """

    def __init__(
        self, swept: SweptJobs, sweeper: SweeperOptions, is_tune: bool, stored: dict[str, Any]
    ) -> None:
        self._swept, self._custom = swept, sweeper.custom_space()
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
        self.ranges = [each for each in sweeper.ranges() if each.key not in taken]
        self.ranges += map(Range.of_word, varied.values())
        self.shipped: list[str] = []
        if is_tune and not (self.ranges or self._custom):
            shipped = stored.get("shipped") or self._shipped_words()
            self.shipped = [word for word in shipped if not self.is_chosen(split(word)[0])]
            self.ranges = parse_ranges(self.shipped)
        if not (self.ranges or self._custom):
            raise BadInput("Give the search a key to vary: 'algo.lr=tag(log,interval(1e-4,1e-2))'")
        self.samplers = Samplers(sweeper.sampler, self.ranges, self.seeds[0] if is_tune else None)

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
