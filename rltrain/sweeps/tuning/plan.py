"""What a search is asked to do: its options, the number that it improves, and its seeds."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from rltrain.config.changes import differences
from rltrain.config.limits import MOST_JOBS
from rltrain.config.migrations import upgraded
from rltrain.config.nesting import is_under
from rltrain.config.options import Count, Natural, Options, parse
from rltrain.errors import BadInput, suggest
from rltrain.reports.catalogue import StoredRun, find_runs
from rltrain.reports.metrics import OF_TRAINING, Metric, find_metric
from rltrain.runs.csv_files import find_columns, number, read_cells, read_columns
from rltrain.runs.settings import learning_settings, spelled
from rltrain.runs.terminal import short_name
from rltrain.sweeps.tuning.space import SearchSpace, SweeperOptions

EVALUATIONS = 10  # in a trial, unless the user sets eval.every
SEARCH_VERSION = 2  # of the `search` entry of sweep.json, and of the journal's attributes
_SWEEPERS_DEFAULTS = {"trials": 20, "prune": False, "reruns": 0}  # of -m hydra/sweeper=optuna
_BUILT_IN = (
    *("return", "success", "cost", "length", "discounted_cost", "violation"),
    *("win", "draw", "loss", "points", "opponent_return"),
)


class NotFinite(BadInput):
    """A run's score is NaN or infinite, as when its settings make it diverge."""


class TuneOptions(Options):
    """The keys that belong to the search, and not to its runs."""

    trials: Count = 40
    metric: str = "return"  # by default the runs' `eval.metric`, with their `eval.better`
    better: Literal["lower", "higher"] | None = None  # by default as for `rltrain compare`
    prune: bool = True
    reruns: Natural = 3  # how many of the best trials run again, beside the default
    rerun_seeds: Count = 5


@dataclass(frozen=True)
class Objective:
    """The number that a search improves."""

    name: str
    lower_leads: bool
    is_logged: bool = False  # it comes from `env.log_keys`, which a poor policy may never reach

    @classmethod
    def of(cls, name: str, better: str | None, log_keys: Any) -> "Objective":
        """Raises `BadInput` if no run with these `env.log_keys` could report the metric."""
        listed = log_keys if isinstance(log_keys, list) else []  # a job's check refuses the rest
        logged = [str(key).partition(":")[0] for key in listed]
        is_built_in = re.sub("_(mean|rate|std)$", "", name) in _BUILT_IN
        is_logged = name.removeprefix("episode/").startswith(tuple(logged))
        if not (is_built_in or "/" in name or is_logged):
            raise BadInput(
                f"The runs report no metric={name}. {suggest(name, [*_BUILT_IN, *logged])} "
                f"For a key of the env's info, add 'env.log_keys=[{name}]'."
            )
        stem = short_name(name)
        by_default = Metric(name, f"episode/{stem}", f"{stem}_rate").lower_leads
        return cls(name, better == "lower" if better else by_default, is_logged)

    def loss(self, score: float) -> float:
        """A sort key that puts the best score first."""
        return score if self.lower_leads else -score

    def in_row(self, row: dict[str, float]) -> float | None:
        """Its value in a row of metrics: the evaluation's, or else that of training."""
        name = short_name(self.name)
        tags = f"eval/{name}", f"episode/{name}", self.name
        return next((row[tag] for tag in tags if tag in row), None)

    def read(self, folder: Path) -> tuple[float, float]:
        """A finished run's score, and how far it is over any cost limit. Raises `BadInput`."""
        (run,) = find_runs(folder)
        if (value := self._last_reported(run)) is not None and not math.isfinite(value):
            raise NotFinite(f"The run's {self.name} is {value}.")
        metric = find_metric(self.name, [run])
        if (score := metric.final(run)) is None:
            raise BadInput(f"The run has no {metric.describe()}. Choose another metric.")
        limit = run.cost_limit
        return score, 0.0 if limit is None else (run.final(run.cost_field) or 0.0) - limit

    def _last_reported(self, run: StoredRun) -> float | None:
        """Unlike in a comparison, NaN counts: an earlier value would flatter a diverged run."""
        final = run.info.get("final_evaluation") or {}
        for field in (self.name, f"{self.name}_mean", f"{self.name}_rate"):
            if field in final:
                return float(final[field])
        path = run.path / "metrics.csv"
        if tags := [x for x in (f"episode/{self.name}", self.name) if x in read_columns(path)]:
            rows = read_cells(path)
            (column,) = find_columns(path, next(rows)[1], tags[:1])
            values = [number(path, line, tags[0], row[column]) for line, row in rows if row[column]]
            return values[-1] if values else None
        return None


class SearchPlan:
    """A search: its `space`, how trials are scored, and how many are tried. Raises `BadInput`.

    `values` are the command's config, with the keys of `TuneOptions`.
    """

    def __init__(
        self, space: SearchSpace, values: dict[str, Any], sweeper: SweeperOptions, is_tune: bool
    ) -> None:
        self.space, self.sweeper, self.is_tune, self.seeds = space, sweeper, is_tune, space.seeds
        self.study_name = sweeper.study_name or "rltrain"
        self.notices: list[str] = []
        self.options = options = self._options(values)
        self.objective = Objective.of(options.metric, options.better, values["env"].get("log_keys"))
        space.samplers.plan_for(options.trials)
        space.evaluates_often = options.prune or is_tune

    def fresh_seeds(self) -> range:
        """The reruns' seeds, which no trial has seen."""
        first = (max(self.seeds) // 1000 + 1) * 1000
        return range(first, first + self.options.rerun_seeds)

    def unseen_seeds(self, count: int) -> list[int]:
        """The lowest seeds from 1 on that have had no part in choosing the winner."""
        seen = {*self.seeds, *self.fresh_seeds()}
        return list(itertools.islice((n for n in itertools.count(1) if n not in seen), count))

    def entry(self, words: Sequence[str]) -> dict[str, Any]:
        """The `search` entry of `sweep.json`: what a resume repeats, and what it may not change."""
        return {
            "version": SEARCH_VERSION,
            "command": list(words),
            "directory": str(Path.cwd()),
            "scoring": {
                "seed": self.seeds,
                "metric": self.objective.name,
                "better": "lower" if self.objective.lower_leads else "higher",
                "hydra.sweeper.study_name": self.study_name,
                "the command": "rltrain tune" if self.is_tune else "rltrain -m",
            },
            "searched": [each.key for each in self.space.ranges],
            "shipped": self.space.shipped,
            "default": self.space.default.values,
        }

    def _options(self, values: dict[str, Any]) -> TuneOptions:
        sweeper, given = self.sweeper, dict[str, Any]()
        if sweeper.n_trials:
            given["trials"] = sweeper.n_trials
        if sweeper.direction:
            given["better"] = "lower" if sweeper.direction == "minimize" else "higher"
        # A slip such as `trails` gets its hint from here too, since no run knows these keys.
        own = (key for key in values if get_close_matches(key, TuneOptions.model_fields, 1, 0.8))
        given |= {key: values[key] for key in own}
        given = _of_the_evaluations(values.get("eval"), given.get("metric")) | given
        options = parse(TuneOptions, given if self.is_tune else _SWEEPERS_DEFAULTS | given)
        if "rerun_seeds" in given and not options.reruns:
            raise BadInput("rerun_seeds has no effect with reruns=0. Remove it, or set reruns=3.")
        trials = int(min(options.trials, self.space.samplers.most_trials()))
        reruns = (options.reruns + 1) * options.rerun_seeds if options.reruns else 0
        for count, noun in ((trials, "trials"), (reruns, "reruns")):
            if count > MOST_JOBS:
                raise BadInput(
                    f"The search has {count:,} {noun}, and the limit is {MOST_JOBS:,}. Lower it."
                )
        prune = options.prune and self._can_prune("prune" in given)
        return options.model_copy(update={"trials": trials, "prune": prune})

    def _can_prune(self, is_asked_for: bool) -> bool:
        default = self.space.default
        if default.values["eval"].get("every") == 0 and self.space.is_chosen("eval.every"):
            if is_asked_for:
                raise BadInput("prune=true needs periodic evaluations. Remove eval.every=0.")
            self.notices.append("No trial is pruned, because eval.every is 0.")
            return False
        if default.values["algo"].get("cost_limit") is not None and not is_asked_for:
            self.notices.append(
                "No trial is pruned, since early returns favour those that break the cost limit. "
                "prune=true prunes all the same."
            )
            return False
        return True


def _of_the_evaluations(section: Any, metric: Any) -> dict[str, Any]:
    """`eval.metric` and `eval.better` as a search's keys, unless that has another `metric`."""
    own = section.get("metric") if isinstance(section, dict) else None
    if not isinstance(own, str) or short_name(str(metric or own)) != short_name(own):
        return {}
    # Without its ending, such a name would mean the training episodes.
    name = f"{own}_mean" if own in OF_TRAINING else own
    return {"metric": name, "better": section.get("better")}


def refuse_changes(stored: dict[str, Any], now: dict[str, Any]) -> None:
    """Raise `BadInput` if new trials could not be compared with the `stored` ones."""
    if "scoring" not in stored:
        return
    searched = [*stored["searched"], *now["searched"]]

    def fixed(entry: dict[str, Any]) -> dict[str, str]:
        settings = entry["scoring"] | learning_settings(upgraded(entry["default"]))
        return {key: spelled(x) for key, x in settings.items() if not is_under(key, *searched)}

    for key, (was, _) in differences(fixed(stored), fixed(now)).items():
        raise BadInput(
            f"{key} cannot change in a search, whose trials have to be comparable; it was {was}. "
            "Keep it as it was, or start a new search in another dir."
        )
