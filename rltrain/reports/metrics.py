"""What `metric=` names: where a run keeps its final value and its curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rltrain.errors import BadInput, suggest
from rltrain.reports.catalogue import StoredRun
from rltrain.runs.tables import read_columns

Source = Literal["eval", "train"]


@dataclass(frozen=True)
class Metric:
    name: str
    tag: str  # the column of metrics.csv
    field: str | None = None  # of an evaluation, if evaluations report it

    @property
    def lower_leads(self) -> bool:
        return self.tag.endswith(("/cost", "/discounted_cost", "/violation"))

    @property
    def only_source(self) -> Source | None:
        if self.field:
            return None
        return "eval" if self.tag.startswith(("eval/", "final/")) else "train"

    def describe(self) -> str:
        return f"{self.name} in the final evaluation" if self.field else f"last logged {self.tag}"

    def final(self, run: StoredRun) -> float | None:
        """The run's score, if it has one. Raises `BadInput` if its file has lost that."""
        if self.field:
            return run.final(self.field)
        steps = run.numbers("metrics.csv", "step")
        if not len(steps) or steps[-1, 0] < run.info["step"]:
            raise BadInput(f"{run.path / 'metrics.csv'} has lost its last rows.")
        rows = run.numbers("metrics.csv", self.tag)
        return float(rows[-1, 0]) if len(rows) else None


RETURN = Metric("return", "episode/return", "return_mean")
SUCCESS = Metric("success", "episode/success", "success_rate")
COST = Metric("cost", "episode/cost", "cost_mean")
_EVALUATED = {metric.name: metric for metric in (RETURN, SUCCESS, COST)}


def find_metric(name: str, runs: Sequence[StoredRun]) -> Metric:
    """The metric that `metric=name` means for these runs."""
    if name in _EVALUATED:
        return _EVALUATED[name]
    tags: set[str] = set()
    unread: list[str] = []
    for run in runs:
        path = run.path / "metrics.csv"
        try:
            tags.update(filter(None, columns := read_columns(path)))
            unread += [] if columns else [f"{path} is empty or gone."]
        except (BadInput, OSError) as error:
            unread.append(str(error))
    tags.discard("step")
    for tag in (f"episode/{name}", name):
        if tag in tags:
            return Metric(name, tag)
    if unread:
        raise BadInput(f"metric={name} is in no metrics.csv that can be read. {unread[0]}")
    choices = {*_EVALUATED, *tags, *(tag.removeprefix("episode/") for tag in tags)}
    raise BadInput(f"No finished run has logged metric={name}. {suggest(name, choices)}")
