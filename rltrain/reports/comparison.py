"""Ranks groups of runs, names every run that does not count, and lays the result out as tables."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rltrain.config.changes import differences
from rltrain.errors import BadInput
from rltrain.reports.catalogue import Notify, StoredRun, finite
from rltrain.reports.groups import Group
from rltrain.reports.metrics import Metric
from rltrain.reports.statistics import (
    ENOUGH_SEEDS,
    Verdict,
    interquartile_mean,
    mann_whitney,
    mean_interval,
)
from rltrain.reports.text import (
    aligned,
    counted,
    markdown_table,
    markdown_text,
    natural_order,
    printable,
)
from rltrain.runs.csv_files import write_rows
from rltrain.runs.labelled import read_result
from rltrain.runs.sampling_gap import sampling_notice
from rltrain.runs.terminal import format_score, further_fields, short_name
from rltrain.runtime.storage import write_text

_WORDS = ("group", "lead", "within limit")  # the other columns hold numbers
_COMMON_FIELDS = ("length_mean", "cost_mean", "discounted_cost_mean", "violation_rate")


@dataclass(frozen=True)
class Difference:
    """A group's score minus a baseline's, seed by seed."""

    mean: float
    interval: list[float] | None  # one run gives none

    def __str__(self) -> str:
        mean, *bounds = (
            f"{'+' * (x > 0)}{format_score(x)}" for x in (self.mean, *(self.interval or ()))
        )
        return f"{mean} ({' to '.join(bounds)})" if bounds else mean


@dataclass
class Standing:
    """A row of the table."""

    group: Group
    runs: list[StoredRun]  # those that count: finished, scored, one for each seed
    scores: list[float]
    mean: float
    iqm: float
    interval: list[float] | None  # one run gives none
    means: dict[str, float]  # over the runs, of each further field of their evaluations
    leader_wins: float | None = None  # the leader has neither of these
    verdict: Verdict | None = None
    differences: dict[str, Difference] = field(default_factory=dict)  # by the baseline's name

    @property
    def cost(self) -> float | None:
        """The mean cost in the evaluations, if they have one, as any limit counts it."""
        return self.means.get(self.group.runs[0].cost_field)

    @property
    def over_limit(self) -> bool | None:
        """Whether the mean cost is above the group's limit, if it has both."""
        limit = self.group.cost_limit
        return None if limit is None or self.cost is None else self.cost > limit


Ranking = dict[str, list[Standing]]  # by env, with the leader first


def rank(groups: Sequence[Group], metric: Metric, notify: Notify) -> Ranking:
    """The standings of each env. `notify` hears of all that could mislead in them."""
    ranking: Ranking = {}
    for group in sorted(groups, key=lambda g: (natural_order(g.env), natural_order(g.label))):
        if scored := _scored_runs(group, metric, notify):
            ranking.setdefault(group.env, []).append(standing_of(group, scored, metric))
    for standings in ranking.values():
        put_in_order(standings, metric)
        for standing in standings:
            _notice_cost(standing, metric.cost(), notify)
            _notice_sampling(standing, metric, notify)
        if metric.label:
            runs = [run for standing in standings for run in standing.runs]
            _notice_unlike_results(runs, metric.label, notify)
    _notice_few_seeds([each for standings in ranking.values() for each in standings], notify)
    return ranking


def put_in_order(standings: list[Standing], metric: Metric) -> None:
    """Sort one env's standings with the leader first, and test the others against it."""
    sign = -1 if metric.lower_leads else 1
    standings.sort(key=lambda standing: -sign * standing.mean)
    leader = [sign * score for score in standings[0].scores]
    for other in standings[1:]:
        scores = [sign * score for score in other.scores]
        other.leader_wins, other.verdict = mann_whitney(leader, scores)


def _scored_runs(group: Group, metric: Metric, notify: Notify) -> list[tuple[StoredRun, float]]:
    by_seed: dict[int | None, tuple[StoredRun, float]] = {}
    for run in group.runs:
        if run.status != "finished":
            continue
        try:
            score = metric.final(run)
        except BadInput as error:
            notify(f"{error} The run is left out.")
            continue
        if score is None:
            notify(f"{run.path} is left out: it has no {metric.describe()}.")
        elif run.seed in by_seed:
            first = by_seed[run.seed][0].path
            notify(f"{run.path} is left out: it repeats {first}, with the same settings and seed.")
        else:
            by_seed[run.seed] = run, score
            if not metric.field and (doubt := run.doubt_about("metrics.csv", metric.tag)):
                notify(doubt)
    return sorted(by_seed.values(), key=lambda scored: scored[0].seed or 0)


def standing_of(group: Group, scored: list[tuple[StoredRun, float]], metric: Metric) -> Standing:
    runs, scores = [run for run, _ in scored], [score for _, score in scored]
    return Standing(
        group=group,
        runs=runs,
        scores=scores,
        mean=statistics.mean(scores),  # exact, so that equal scores give that very score
        iqm=interquartile_mean(scores),
        interval=mean_interval(scores).tolist() if len(scores) > 1 else None,
        means=_means(runs, metric),
    )


def _means(runs: list[StoredRun], metric: Metric) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for scores in map(metric.evaluation, runs):
        for name in further_fields(scores):
            if (value := finite(scores[name])) is not None:
                values.setdefault(name, []).append(value)
    return {name: statistics.mean(own) for name, own in values.items()}


def _notice_sampling(standing: Standing, metric: Metric, notify: Notify) -> None:
    if metric.label or not metric.field:
        return
    runs = standing.runs
    gaps = [sampling_notice(run.info.get("sampled"), metric.evaluation(run)) for run in runs]
    if stuck := sum(map(bool, gaps)):
        notify(
            f"{standing.group.label} on {standing.group.env} scored far more in training, which "
            f"samples its actions, in {stuck} of its {counted(len(runs), 'run')}. "
            "To rank by sampling: rltrain eval RUN_OR_SWEEP... deterministic=false label=sampled, "
            "and then curve=sampled here."
        )


def _notice_unlike_results(runs: list[StoredRun], label: str, notify: Notify) -> None:
    """Results of one label that are out of date, or were not made alike."""
    results = [(run, result) for run in runs if (result := read_result(run.path, label))]
    first_run, first = results[0]
    for run, result in results:
        if result.run_step != run.info["step"]:
            notify(f"{run.path} has trained on since its result {label}. Evaluate it again.")
        if keys := differences(first.settings, result.settings):
            notify(
                f"The results labelled {label} of {first_run.path} and {run.path} "
                f"were made with different {', '.join(keys)}."
            )


def _notice_cost(standing: Standing, cost: Metric, notify: Notify) -> None:
    limit, name = standing.group.cost_limit, f"{standing.group.label} on {standing.group.env}"
    if limit is None:
        return
    cost = replace(cost, field=standing.group.runs[0].cost_field)
    over = sum((cost.final(run) or 0) > limit for run in standing.runs)
    share = f"{over} of its {counted(len(standing.runs), 'run')}"
    if standing.cost is None:
        notify(f"{name} has a cost limit, but no final evaluation of its cost.")
    elif standing.over_limit:
        notify(
            f"{name} is over its cost limit of {limit:g}, "
            f"with a mean cost of {format_score(standing.cost)} ({share} over)."
        )
    elif over:
        notify(f"{name} keeps its cost limit of {limit:g} on average, but with {share} over.")


def _notice_few_seeds(standings: list[Standing], notify: Notify) -> None:
    if few := sum(len(standing.runs) < ENOUGH_SEEDS for standing in standings):
        notify(
            f"Too few seeds in {few} of {counted(len(standings), 'group')}: with under "
            f"{ENOUGH_SEEDS}, an interval is too narrow and a lead is hard to tell from luck."
        )


def as_data(ranking: Ranking, metric: Metric) -> list[dict[str, Any]]:
    """A row for each group, as `--json` prints them."""
    return [
        {
            "label": standing.group.label,
            "env": env,
            "metric": metric.name,
            "runs": len(standing.runs),
            "mean": standing.mean,
            "iqm": standing.iqm,
            **_bounds(standing.interval),
            "leader": standing is standings[0],
            "leader_wins": standing.leader_wins,
            "lead": standing.verdict,
            "cost": standing.cost,
            "cost_limit": standing.group.cost_limit,
            "over_limit": standing.over_limit,
            "violation_rate": standing.means.get("violation_rate"),
            "baseline": standing.group.is_baseline,
            "differences": {
                name: {"mean": own.mean, **_bounds(own.interval)}
                for name, own in standing.differences.items()
            },
            "evaluation": standing.means,
            "settings": _settings(standing.group),
            "seeds": [run.seed for run in standing.runs],
            "scores": standing.scores,
            "dirs": [str(run.path) for run in standing.runs if not run.is_baseline],
        }
        for env, standings in ranking.items()
        for standing in standings
    ]


def _bounds(interval: list[float] | None) -> dict[str, float | None]:
    return dict(zip(("ci_low", "ci_high"), interval or (None, None), strict=True))


def _settings(group: Group) -> dict[str, str]:
    return {} if group.is_baseline else {"algo": group.runs[0].algo} | group.differences


def as_text(ranking: Ranking, metric: Metric) -> str:
    return "\n\n".join(
        f"{printable(_caption(env, metric))}\n{aligned(*_cells(standings, metric))}"
        for env, standings in ranking.items()
    )


def write_tables(folder: Path, ranking: Ranking, metric: Metric, notes: list[str]) -> None:
    """Write `table.csv` and `table.md`."""
    rows = []
    for entry in as_data(ranking, metric):
        row = {name: value for name, value in entry.items() if not isinstance(value, list)}
        row |= row.pop("evaluation")
        for name, own in row.pop("differences").items():
            row |= {f"minus {name}: {key}": value for key, value in own.items()}
        rows.append(row | {"settings": " ".join(map("=".join, row["settings"].items()))})
    write_rows(folder / "table.csv", rows)

    blocks = [
        f"## {markdown_text(_caption(env, metric))}\n\n{markdown_table(*_cells(each, metric))}"
        for env, each in ranking.items()
    ]
    if notes:  # they travel with the table, which would mislead without them
        blocks += ["## Notes", "\n".join(f"- Note: {markdown_text(note)}" for note in notes)]
    write_text(folder / "table.md", "\n\n".join(blocks) + "\n")


def _caption(env: str, metric: Metric) -> str:
    return f"{env}: {metric.describe()} ({'lower' if metric.lower_leads else 'higher'} leads)"


def _cells(standings: list[Standing], metric: Metric) -> tuple[list[list[str]], list[str]]:
    """The header and the rows, and the names of the numeric columns."""
    rows = [_row(standing, metric) for standing in standings]
    paired_first = [row for row, own in zip(rows, standings, strict=True) if own.differences] + rows
    names = dict.fromkeys(name for row in paired_first for name in row)
    columns = [name for name in names if any(row.get(name) for row in rows)]
    cells = [columns, *([row.get(name) or "-" for name in columns] for row in rows)]
    return cells, [name for name in columns if name not in _WORDS]


def _row(standing: Standing, metric: Metric) -> dict[str, str | None]:
    limit, wins = standing.group.cost_limit, standing.leader_wins
    bounds, rate = map(format_score, standing.interval or []), standing.means.get("violation_rate")
    row = {
        "group": standing.group.label,
        "runs": str(len(standing.runs)),
        "mean": format_score(standing.mean),
        "IQM": format_score(standing.iqm),
        "95% interval": " to ".join(bounds),
        **{f"minus {name}": str(own) for name, own in standing.differences.items()},
        "P(leader wins)": None if wins is None else f"{wins:.2f}",
        "lead": standing.verdict,
        "cost": None if standing.cost is None else format_score(standing.cost),
        "limit": None if limit is None else f"{limit:g}",
        "violations": None if rate is None else f"{rate:.0%}",
        "within limit": {True: "NO", False: "yes", None: None}[standing.over_limit],
    }
    further = {short_name(f): mean for f, mean in standing.means.items() if f not in _COMMON_FIELDS}
    for name, mean in further.items():  # those that only some envs have, such as a game's `win`
        if name != short_name(metric.field or ""):  # that is the mean
            row[f"{name} (mean)" if name in row else name] = format_score(mean)
    return row
