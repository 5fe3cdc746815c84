"""`rltrain compare RUN_OR_SWEEP... [metric=NAME] [curve=eval|train] [out=FOLDER] [--json]`."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from rltrain.cli.arguments import FlagParser
from rltrain.config.options import Options, parse
from rltrain.errors import BadInput
from rltrain.reports.catalogue import StoredRun, find_runs
from rltrain.reports.groups import Notify, group_runs
from rltrain.reports.metrics import find_metric
from rltrain.reports.text import printable
from rltrain.system.console import show


class CompareCommand(Options):
    metric: str = "return"
    curve: Literal["eval", "train"] | None = None  # by default eval, where there are evaluations
    out: str | None = None


def main(words: Sequence[str]) -> int:
    parser = FlagParser()
    parser.add_argument("--json", action="store_true")
    flags = parser.read(words[1:])
    paths, command = _read_words(flags.words)
    notes: list[str] = []
    try:
        _compare(paths, command, flags.json, notes)
    finally:
        for note in dict.fromkeys(notes):
            show(printable(f"Note: {note}"), sys.stderr)
    return 0


def _compare(paths: list[Path], command: CompareCommand, as_json: bool, notes: list[str]) -> None:
    notify = notes.append
    out = Path(command.out).expanduser() if command.out else _default_out(paths)
    runs = _distinct_runs(paths, out, notify)
    finished = _finished(runs, notify)
    metric = find_metric(command.metric, finished)
    if command.curve and metric.only_source not in (None, command.curve):
        raise BadInput(f"metric={metric.name} has no curve={command.curve}. Leave curve out.")
    _check_writable(out)

    # SciPy and matplotlib take seconds to import, which a mistake should not wait for.
    from rltrain.reports import comparison, curves, figures, table

    # Unfinished runs take part in the naming, so that names stay as a sweep goes on.
    groups = group_runs([run for run in runs if run.config], notify)
    ranking = comparison.rank(groups, metric, notify)
    if not ranking:
        for run in finished:
            metric.final(run)  # a file that cannot be read is the true cause
        notes.clear()  # they would say the same of each run
        raise BadInput(
            f"No run has a {metric.describe()}. Choose another metric, "
            "such as metric=episode/return for the last training episodes."
        )
    source = command.curve or metric.only_source or curves.default_source(ranking, metric, notify)
    pooled = curves.pooled_curves(ranking, metric, source, notify)
    try:
        out.mkdir(parents=True, exist_ok=True)
        table.write_tables(out, ranking, metric, list(dict.fromkeys(notes)))
        curves.write_points(out / "curves.csv", pooled)
        stems = figures.write_figures(out, pooled, notify)
    except OSError as error:
        raise _cannot_write(out, error.strerror) from None
    if as_json:
        show(json.dumps(table.as_data(ranking, metric), allow_nan=False))
    else:
        show(table.as_text(ranking, metric))
    files = ["table.csv", "table.md", "curves.csv", *(f"{stem}.png and .pdf" for stem in stems)]
    show(printable(f"Written to {out}: {', '.join(files)}"), sys.stderr)


def _read_words(words: Sequence[str]) -> tuple[list[Path], CompareCommand]:
    """A job's folder, such as `seed=1`, looks like a key. It is a path if it exists."""
    paths, values = [], {}
    for word in words:
        key, equals, value = word.partition("=")
        is_key = key in CompareCommand.model_fields or not os.path.lexists(word)
        if not (equals and is_key and re.fullmatch(r"[\w.]+", key)):
            paths.append(Path(word).expanduser())
        elif not value:
            raise BadInput(f"{key}= needs a value.")
        elif key in values:
            raise BadInput(f"{key} is given twice. Keep one of them.")
        elif key not in CompareCommand.model_fields:
            raise BadInput(
                f"{word} is neither a folder nor a key of compare. "
                f"The keys are {', '.join(CompareCommand.model_fields)}."
            )
        else:
            values[key] = value
    command = parse(CompareCommand, values)
    if not paths:
        raise BadInput("Name the folders of runs or sweeps: rltrain compare RUN_OR_SWEEP...")
    return paths, command


def _default_out(paths: list[Path]) -> Path:
    return (paths[0] if len(paths) == 1 else Path()) / "comparison"


def _distinct_runs(paths: list[Path], out: Path, notify: Notify) -> list[StoredRun]:
    runs: dict[Path, StoredRun] = {}
    for path in paths:
        found = find_runs(path)
        # `sweep/*` also names the sweep's own files.
        if not found and len(paths) > 1 and path.name not in ("multirun.yaml", out.name):
            notify(f"{path} holds no run.")
        for run in found:
            if runs.setdefault(run.path.resolve(), run) is not run:
                notify(f"{run.path} is given twice, and counts once.")
    if not runs:
        where = paths[0] if len(paths) == 1 else "these folders"
        raise BadInput(f"There is no run in {where}. Name the folder of a run or of a sweep.")
    return list(runs.values())


def _finished(runs: list[StoredRun], notify: Notify) -> list[StoredRun]:
    for run in runs:
        if run.status != "finished":
            step = f" at step {run.info['step']:,}" if run.info and run.status != "running" else ""
            reason = f": {run.problem.removesuffix('.')}" if run.problem else ""
            notify(f"{run.path} is left out ({run.status}{step}){reason}.")
    if finished := [run for run in runs if run.status == "finished"]:
        return finished
    raise BadInput("No run has finished. Wait for one, or finish it with rltrain resume RUN.")


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise _cannot_write(folder, f"{existing} is read-only or not a folder")


def _cannot_write(folder: Path, reason: str | None) -> BadInput:
    return BadInput(f"Cannot write to {folder}: {reason}. Choose a folder with out=FOLDER.")
