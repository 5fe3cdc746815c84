"""What `metric=` names: where a run keeps its final value and its curve."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rltrain.errors import BadInput, suggest
from rltrain.reports.catalogue import StoredRun, finite
from rltrain.runs.csv_files import read_columns
from rltrain.runs.labelled import labels_in, read_result
from rltrain.runs.terminal import short_name

SOURCES = ("eval", "train")  # of a curve; any other source is the label of a kept result


@dataclass(frozen=True)
class Metric:
    """A number by which runs are ranked."""

    name: str
    tag: str  # the column of metrics.csv
    field: str | None = None  # of an evaluation, if evaluations report it
    label: str | None = None  # of the kept result that stands in for the final evaluation
    better: str | None = None  # lower or higher, if the user has said so

    @property
    def lower_leads(self) -> bool:
        """Whether the lowest score is the best."""
        if self.better:
            return self.better == "lower"
        is_loss = self.field == "loss_rate"  # of a game
        return is_loss or self.tag.endswith(("/cost", "/discounted_cost", "/violation"))

    @property
    def only_source(self) -> str | None:
        """The source of its curve, unless there is a choice."""
        if self.field:
            return self.label
        return "eval" if self.tag.startswith(("eval/", "final/")) else "train"

    def describe(self) -> str:
        """What a run's score is, in words."""
        if self.label:
            return f"{self.name} in the evaluation labelled {self.label}"
        return f"{self.name} in the final evaluation" if self.field else f"last logged {self.tag}"

    def evaluation(self, run: StoredRun) -> dict[str, Any]:
        """The scores of the evaluation that counts. Raises `BadInput` if its file is damaged."""
        if run.is_baseline or not self.label:
            return run.info.get("final_evaluation") or {}
        result = read_result(run.path, self.label)
        return result.scores if result else {}

    def final(self, run: StoredRun) -> float | None:
        """The run's score, if it has one. Raises `BadInput` if its file has lost that."""
        if self.field:
            return finite(self.evaluation(run).get(self.field))
        steps = run.numbers("metrics.csv", "step")
        if not len(steps) or steps[-1, 0] < run.info["step"]:
            raise BadInput(f"{run.path / 'metrics.csv'} has lost its last rows.")
        rows = run.numbers("metrics.csv", self.tag)
        return float(rows[-1, 0]) if len(rows) else None

    def cost(self) -> "Metric":
        """The cost in the same evaluation."""
        return self if self.field == COST.field else replace(COST, label=self.label)


RETURN = Metric("return", "episode/return", "return_mean")
SUCCESS = Metric("success", "episode/success", "success_rate")
COST = Metric("cost", "episode/cost", "cost_mean")
_EVALUATED = {metric.name: metric for metric in (RETURN, SUCCESS, COST)}
# These names mean the training episodes, although evaluations report them too.
OF_TRAINING = ("length", "discounted_cost")


def find_metric(name: str, runs: Sequence[StoredRun], label: str | None = None) -> Metric:
    """The metric that `metric=name` means for these runs, or for their results of `label`."""
    if label and label not in (labels := {each for run in runs for each in labels_in(run.path)}):
        raise BadInput(
            f"curve={label} is not eval, train or a label that these runs have. "
            f"{suggest(label, [*SOURCES, *labels])} "
            f"To make that result: rltrain eval RUN_OR_SWEEP... label={label}"
        )
    if name in _EVALUATED:
        return replace(_EVALUATED[name], label=label)
    by_run = _fields_by_run(runs, label)
    fields = {each: field for own in by_run for field in own for each in (short_name(field), field)}
    evaluated = Metric(name, f"episode/{short_name(name)}", fields.get(name), label)
    if label and not evaluated.field:
        raise BadInput(f"The results labelled {label} have no {name}. {suggest(name, fields)}")
    # If some evaluations lack it, all runs are ranked by their training episodes.
    in_all = all(evaluated.field in own for own in by_run) and name not in OF_TRAINING
    if evaluated.field and (label or in_all):
        return evaluated
    tags, unread = _logged_tags(runs)
    for tag in (f"episode/{name}", name):
        if tag in tags:
            return Metric(name, tag)
    if evaluated.field:
        return evaluated
    if unread:
        raise BadInput(f"metric={name} is in no metrics.csv that can be read. {unread[0]}")
    choices = {*_EVALUATED, *fields, *tags, *(tag.removeprefix("episode/") for tag in tags)}
    raise BadInput(f"No finished run has logged metric={name}. {suggest(name, choices)}")


def _fields_by_run(runs: Sequence[StoredRun], label: str | None) -> list[list[str]]:
    """The numeric fields of the evaluation of each run that has one."""
    by_run = []
    for run in runs:
        with suppress(BadInput):  # a damaged file is named when the runs are ranked
            if scores := replace(RETURN, label=label).evaluation(run):
                numeric = (field for field, value in scores.items() if finite(value) is not None)
                by_run.append([field for field in numeric if field not in ("step", "episodes")])
    return by_run


def _logged_tags(runs: Sequence[StoredRun]) -> tuple[set[str], list[str]]:
    """The columns of the runs' metrics.csv, and why any of these files cannot be read."""
    tags: set[str] = set()
    unread: list[str] = []
    for run in runs:
        path = run.path / "metrics.csv"
        try:
            tags.update(filter(None, columns := read_columns(path)))
            unread += [] if columns else [f"{path} is empty or gone."]
        except (BadInput, OSError) as error:
            unread.append(str(error))
    return tags - {"step"}, unread
