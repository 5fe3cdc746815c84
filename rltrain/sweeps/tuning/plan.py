"""What a search is asked to do."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from rltrain.config.changes import differences
from rltrain.config.nesting import is_under
from rltrain.config.options import Count, Natural, Options
from rltrain.config.versions import upgraded
from rltrain.errors import BadInput, suggest
from rltrain.reports.catalogue import StoredRun, find_runs
from rltrain.reports.metrics import Metric, find_metric
from rltrain.runs.csv_files import find_columns, number, read_cells, read_columns
from rltrain.runs.settings import learning_settings, spelled
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler
    from optuna.trial import FrozenTrial, Trial

EVALUATIONS = 10  # in a trial, unless the user sets eval.every
_BUILT_IN = (
    *("return", "success", "cost", "length", "discounted_cost", "violation"),
    *("win", "draw", "loss"),
)
VERSION = 2  # it covers the journal's attributes too; version 1 kept its trials in study.db


class NotFinite(BadInput):
    """A run's score is NaN or infinite, as when its settings make it diverge."""


class TuneOptions(Options):
    """The keys that belong to the search, and not to its runs."""

    trials: Count = 40
    metric: str = "return"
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
    def of(cls, name: str, better: str | None, log_keys: Sequence[str]) -> "Objective":
        """Raises `BadInput` if no run with these `env.log_keys` could report the metric."""
        logged = [key.partition(":")[0] for key in log_keys]
        is_built_in = re.sub("_(mean|rate|std)$", "", name) in _BUILT_IN
        is_logged = name.removeprefix("episode/").startswith(tuple(logged))
        if not (is_built_in or "/" in name or is_logged):
            raise BadInput(
                f"The runs report no metric={name}. {suggest(name, [*_BUILT_IN, *logged])} "
                f"For a key of the env's info, add 'env.log_keys=[{name}]'."
            )
        stem = re.sub("_(mean|rate)$", "", name)
        by_default = Metric(name, f"episode/{stem}", f"{stem}_rate").lower_leads
        return cls(name, better == "lower" if better else by_default, is_logged)

    def loss(self, score: float) -> float:
        """A sort key that puts the best score first."""
        return score if self.lower_leads else -score

    def in_row(self, row: dict[str, float]) -> float | None:
        """Its value in a row of metrics: the evaluation's, or else that of training."""
        name = re.sub("_(mean|rate)$", "", self.name)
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
        algo = run.config["algo"]
        if (limit := algo.get("cost_limit")) is None:
            return score, 0.0
        field = "discounted_cost_mean" if algo["constraint"]["discounted"] else "cost_mean"
        return score, (run.final(field) or 0.0) - (limit["end"] if type(limit) is dict else limit)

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


class Candidates(Protocol):
    """Draws a trial's `key=value` words, and makes jobs of them."""

    def sampler(self, earlier: Sequence["FrozenTrial"]) -> "BaseSampler":
        """The sampler of the trial that follows the `earlier` ones."""

    def suggest(self, trial: "Trial") -> list[str]:
        """The trial's words."""

    def name(self, number: int, words: Sequence[str], seed: int) -> str:
        """The folder of one of a trial's runs."""

    def job(self, name: str, words: Sequence[str], seed: int, label: str | None = None) -> Job:
        """The run with `words` over the untuned default. Raises `BadInput`."""


@dataclass(frozen=True)
class Plan:
    """A search: its candidates, how they are scored, and how many are tried."""

    options: TuneOptions
    objective: Objective
    candidates: Candidates
    seeds: list[int]  # a trial's score is the mean over these
    first_number: int = 1  # of the trials
    study_name: str = "rltrain"
    max_failure_rate: float = 1.0

    def fresh_seeds(self) -> range:
        """The reruns' seeds, which no trial has seen."""
        first = (max(self.seeds) // 1000 + 1) * 1000
        return range(first, first + self.options.rerun_seeds)

    def unseen_seeds(self, count: int) -> list[int]:
        """The lowest seeds from 1 on that have had no part in choosing the winner."""
        seen = {*self.seeds, *self.fresh_seeds()}
        return list(itertools.islice((n for n in itertools.count(1) if n not in seen), count))


def make(
    words: Sequence[str],
    plan: Plan,
    default: dict[str, Any],
    searched: list[str],
    shipped: list[str],
) -> dict[str, Any]:
    """The entry for the command `words`, which varies the keys `searched` in `default`."""
    return {
        "version": VERSION,
        "command": list(words),
        "directory": str(Path.cwd()),
        "scoring": {
            "seed": plan.seeds,
            "metric": plan.objective.name,
            "better": "lower" if plan.objective.lower_leads else "higher",
            "hydra.sweeper.study_name": plan.study_name,
            "the command": "rltrain tune" if plan.first_number else "rltrain -m",
        },
        "searched": searched,
        "shipped": shipped,
        "default": default,
    }


def read(folder: SweepFolder) -> dict[str, Any]:
    """The folder's entry, or an empty one. In version 1, a trial stands in for the default."""
    stored = folder.read().get("search") or {}
    if stored.get("version", 1) > VERSION:
        raise BadInput(f"{folder.shown} holds a search of a newer version. Upgrade rltrain.")
    if stored and "default" not in stored and (jobs := folder.jobs()):
        return stored | {"default": next(iter(jobs.values())).values}
    return stored


def refuse_changes(stored: dict[str, Any], now: dict[str, Any]) -> None:
    """Raise `BadInput` if new trials could not be compared with the `stored` ones."""
    if "scoring" not in stored:
        return
    before, after = (
        {
            key: spelled(value)
            for key, value in (
                each["scoring"] | learning_settings(upgraded(each["default"]))
            ).items()
            if not is_under(key, *stored["searched"], *now["searched"])
        }
        for each in (stored, now)
    )
    for key, (was, _) in differences(before, after).items():
        raise BadInput(
            f"{key} cannot change in a search, whose trials have to be comparable; it was {was}. "
            "Keep it as it was, or start a new search in another dir."
        )
