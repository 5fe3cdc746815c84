"""A ranking as plain data, as text for the terminal, as CSV and as Markdown."""

from pathlib import Path
from typing import Any

from rltrain.reports.comparison import Ranking, Standing
from rltrain.reports.metrics import Metric
from rltrain.reports.text import aligned, markdown_table, markdown_text, printable
from rltrain.runs.csv_files import write_rows
from rltrain.runs.terminal import format_score, short_name
from rltrain.runtime.storage import write_text

_WORDS = ("group", "lead", "within limit")  # the other columns hold numbers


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
            "ci_low": standing.interval[0] if standing.interval else None,
            "ci_high": standing.interval[1] if standing.interval else None,
            "leader": standing is standings[0],
            "leader_wins": standing.leader_wins,
            "lead": standing.verdict,
            "cost": standing.cost,
            "cost_limit": standing.group.cost_limit,
            "over_limit": standing.over_limit,
            "violation_rate": standing.violation_rate,
            "evaluation": standing.means,
            "settings": {"algo": standing.runs[0].algo} | standing.group.differences,
            "seeds": [run.seed for run in standing.runs],
            "scores": standing.scores,
            "dirs": [str(run.path) for run in standing.runs],
        }
        for env, standings in ranking.items()
        for standing in standings
    ]


def as_text(ranking: Ranking, metric: Metric) -> str:
    """A table for each env."""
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
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if any(row.get(name) for row in rows)]
    cells = [columns, *([row.get(name) or "-" for name in columns] for row in rows)]
    return cells, [name for name in columns if name not in _WORDS]


def _row(standing: Standing, metric: Metric) -> dict[str, str | None]:
    limit, wins, rate = standing.group.cost_limit, standing.leader_wins, standing.violation_rate
    bounds = map(format_score, standing.interval or [])
    row = {
        "group": standing.group.label,
        "runs": str(len(standing.runs)),
        "mean": format_score(standing.mean),
        "IQM": format_score(standing.iqm),
        "95% interval": " to ".join(bounds),
        "P(leader wins)": None if wins is None else f"{wins:.2f}",
        "lead": standing.verdict,
        "cost": None if standing.cost is None else format_score(standing.cost),
        "limit": None if limit is None else f"{limit:g}",
        "violations": None if rate is None else f"{rate:.0%}",
        "within limit": {True: "NO", False: "yes", None: None}[standing.over_limit],
    }
    for name, mean in standing.further_means().items():
        if name != short_name(metric.field or ""):  # that is the mean
            row[f"{name} (mean)" if name in row else name] = format_score(mean)
    return row
