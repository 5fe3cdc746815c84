"""`rltrain ls [FOLDER] [--json]`."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rltrain.cli.arguments import read_flags
from rltrain.errors import BadInput
from rltrain.reports.catalogue import StoredRun, find_runs, finite
from rltrain.reports.text import aligned, printable
from rltrain.runs.terminal import format_score
from rltrain.system.console import show

HELP = """\
rltrain ls [FOLDER] [--json]

Lists the runs below a folder, by default runs/, with their status, step and final return.

  rltrain ls
  rltrain ls runs/pendulum --json

A status is finished, stopped, failed, starting, running, killed or damaged.
A finished run with a cost limit also shows its cost, and whether that is over the limit.
For algorithms, envs and presets, see rltrain list."""

_COLUMNS = (
    *("dir", "status", "label", "algo", "env", "seed"),
    *("step", "steps", "return", "cost", "started"),
)


def main(words: Sequence[str]) -> int:
    flags = read_flags(words, json=True)
    if len(flags.words) > 1:
        raise BadInput("ls takes one folder, and looks through all below it: rltrain ls FOLDER")
    folder = Path(*flags.words or ["runs"]).expanduser()
    runs = find_runs(folder) if flags.words or folder.is_dir() else []
    if folder.is_file():
        raise BadInput(f"{folder} is a file. Name a folder: rltrain ls FOLDER")

    entries = list(map(_entry, runs))
    if flags.json:
        show(json.dumps(entries, allow_nan=False))
    elif entries:
        columns = [name for name in _COLUMNS if any(each[name] is not None for each in entries)]
        rows = [[_cell(name, each) for name in columns] for each in entries]
        show(aligned([columns, *rows], numeric=("seed", "step", "steps", "return")))
    if not runs:
        show(printable(f"There are no runs in {folder}."), sys.stderr)
    for run in runs:
        if run.problem:
            show(printable(f"Note: {run.path} ({run.status}): {run.problem}"), sys.stderr)
    return 0


def _entry(run: StoredRun) -> dict[str, Any]:
    steps, started = finite(run.config.get("steps")), run.info.get("started")
    return {
        "dir": str(run.path),
        "status": run.status,
        "label": run.label,
        "algo": run.algo or None,
        "env": run.env or None,
        "seed": run.seed,
        "step": _step(run),
        "steps": steps and int(steps),
        "return": run.final("return_mean"),
        "cost": run.final_cost(),
        "cost_limit": run.cost_limit,
        "over_limit": run.is_over_limit(),
        "started": started and str(started),
        "error": run.problem,
    }


def _step(run: StoredRun) -> int | None:
    """run.json has the last saved step, which a live run may be minutes past."""
    if run.status == "running":
        try:
            return int(run.numbers("metrics.csv", "step").max(initial=run.info["step"]))
        except BadInput as error:
            show(printable(f"Note: {error} The last saved step is shown."), sys.stderr)
    return run.info.get("step")


def _cell(column: str, entry: dict[str, Any]) -> str:
    if (value := entry[column]) is None:
        return "-"
    if column == "cost":
        verdict = "OVER" if entry["over_limit"] else "within"
        return f"{format_score(value)}, {verdict} the limit of {entry['cost_limit']:g}"
    if column == "started":
        with suppress(ValueError):
            return f"{datetime.fromisoformat(value).astimezone():%Y-%m-%d %H:%M}"
    if column == "return":
        return format_score(value)
    return f"{value:,}" if column in ("step", "steps") else str(value)
