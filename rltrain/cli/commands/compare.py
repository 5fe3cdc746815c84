"""`rltrain compare`: runs as a table and as figures."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Literal

from rltrain.cli.arguments import read_flags
from rltrain.config.options import Options, parse
from rltrain.errors import BadInput, suggest
from rltrain.reports.catalogue import distinct_runs, finished_runs
from rltrain.reports.groups import Group, group_runs, named_folders, rename_groups
from rltrain.reports.metrics import SOURCES, find_metric
from rltrain.reports.text import printable
from rltrain.runs.labelled import check_label
from rltrain.system.console import show

HELP = """\
rltrain compare RUN_OR_SWEEP... [NAME=RUNS...] [KEY=VALUE...] [--json]

Pools the runs that differ only in their seeds, ranks these groups, and draws their learning
curves as PNG and PDF.

  rltrain compare runs/pendulum
  rltrain compare Tuned=runs/tuned Default=runs/default panels=step out=paper
  rltrain compare runs/pendulum 'baselines=[random,./pid.py:control]'

  NAME=RUNS       calls the runs NAME. RUNS is a folder, or a group's name in the table
  metric=return   success, cost, a key of env.log_keys, another field of the evaluations, or a
                  column of metrics.csv
  better=lower    or higher; by default higher, but for costs, violations and a game's losses
  baselines=[...] controllers, random or fixed policies. Each is scored on every run's own env
                  and seeds, drawn as a line, and subtracted from each group seed by seed
  curve=eval      train for the training episodes, or the label of rltrain eval label=LABEL
  panels=step,time,cost
                  any of step, time and scores, side by side; cost adds a row where there is one
  out=FOLDER      for the tables and figures; by default a folder called comparison
  --json          prints the table as JSON"""

_PANELS = ("step", "time", "scores", "cost")


class CompareCommand(Options):
    metric: str = "return"
    better: Literal["lower", "higher"] | None = None
    curve: str | None = None  # by default eval, where there are evaluations
    baselines: str | None = None
    panels: str | None = None
    out: str | None = None

    @property
    def label(self) -> str | None:
        """That of the kept results which are to be compared, if any."""
        return None if self.curve in SOURCES else self.curve


def main(words: Sequence[str]) -> int:
    flags = read_flags(words, json=True)
    notes: list[str] = []
    try:
        _compare(flags.words, flags.json, notes)
    finally:
        for note in dict.fromkeys(notes):
            show(printable(f"Note: {note}"), sys.stderr)
    return 0


def _compare(words: Sequence[str], as_json: bool, notes: list[str]) -> None:
    paths, namings, command = _read_words(words)
    notify, panels = notes.append, _panels(command)
    names = named_folders(namings)
    if not (folders := [*paths, *names]):
        if namings:
            raise _not_understood(namings[0], [])
        raise BadInput("Name the folders of runs or sweeps: rltrain compare RUN_OR_SWEEP...")
    home = folders[0] if len(folders) == 1 else Path()
    out = Path(command.out).expanduser() if command.out else home / "comparison"
    runs = distinct_runs(paths, notify, names, not_runs=[out.name])
    # Unfinished runs take part in the naming, so that names stay as a sweep goes on.
    groups = group_runs([run for run in runs if run.config], notify)
    if unused := rename_groups(groups, namings):
        raise _not_understood(unused[0], groups)
    finished = finished_runs(runs, notify)
    metric = replace(find_metric(command.metric, finished, command.label), better=command.better)
    if command.curve and metric.only_source not in (None, command.curve):
        raise BadInput(f"metric={metric.name} has no curve={command.curve}. Leave curve out.")
    _check_writable(out)
    play = None
    if command.baselines:
        from rltrain.cli.baselines import Baselines  # only these need torch

        play = Baselines(command.baselines, metric, [group.label for group in groups])

    # SciPy and matplotlib take seconds to import, which a mistake should not wait for.
    from rltrain.reports import baselines, comparison, curves, figures

    ranking = comparison.rank(groups, metric, notify)
    if not ranking:
        for run in finished:
            metric.final(run)  # a file that cannot be read is the true cause
        notes.clear()  # they would say the same of each run
        example = ", such as metric=episode/return for the last training episodes"
        example = "" if metric.label else example
        raise BadInput(f"No run has a {metric.describe()}. Choose another metric{example}.")
    source = command.curve or metric.only_source or curves.default_source(ranking, metric, notify)
    pooled = curves.pooled_curves(ranking, metric, source, notify)
    if play:
        with redirect_stdout(sys.stderr):  # an env's prints are not results
            baselines.add_baselines(ranking, metric, play.names, play.score, notify)
    plots = figures.plan_plots(ranking, metric, pooled, panels)
    if command.panels and "cost" in panels and not any(p.shows_cost() for p in plots):
        notify("There is no cost panel, because no run has a cost.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        comparison.write_tables(out, ranking, metric, list(dict.fromkeys(notes)))
        curves.write_points(out / "curves.csv", pooled)
        stems = figures.write_figures(out, plots, notify)
    except OSError as error:
        raise _cannot_write(out, error.strerror) from None
    if as_json:
        show(json.dumps(comparison.as_data(ranking, metric), allow_nan=False))
    else:
        show(comparison.as_text(ranking, metric))
    files = ["table.csv", "table.md", "curves.csv", *(f"{stem}.png and .pdf" for stem in stems)]
    show(printable(f"Written to {out}: {', '.join(files)}"), sys.stderr)


def _read_words(words: Sequence[str]) -> tuple[list[Path], list[str], CompareCommand]:
    """A job's folder, such as `seed=1`, looks like a key. It is a path if it exists."""
    paths, namings, values = [], [], {}
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key in CompareCommand.model_fields:
            if not value:
                raise BadInput(f"{key}= needs a value.")
            if key in values:
                raise BadInput(f"{key} is given twice. Keep one of them.")
            values[key] = value
        elif equals and not os.path.lexists(Path(word).expanduser()):
            namings.append(word)
        else:
            paths.append(Path(word).expanduser())
    command = parse(CompareCommand, values)
    if command.label:
        check_label(command.label)
    return paths, namings, command


def _panels(command: CompareCommand) -> list[str]:
    if not command.panels:  # a kept result is one point, which makes no curve
        return ["scores", "cost"] if command.label else ["step", "time", "cost"]
    panels = list(dict.fromkeys(name.strip() for name in command.panels.strip("[]").split(",")))
    for name in panels:
        if name not in _PANELS:
            raise BadInput(f"There is no panel {name!r}. {suggest(name, _PANELS)}")
    if panels == ["cost"]:
        raise BadInput("panels=cost adds a row to other panels. For cost alone, use metric=cost.")
    return panels


def _not_understood(word: str, groups: Sequence[Group]) -> BadInput:
    labels = list(dict.fromkeys(group.label for group in groups))[:10]
    known = f" The groups are: {'; '.join(labels)}." if labels else ""
    return BadInput(
        f"{printable(word)} is not a folder, a key of compare, or NAME= before a folder "
        f"or a group. The keys are {', '.join(CompareCommand.model_fields)}.{printable(known)}"
    )


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise _cannot_write(folder, f"{existing} is read-only or not a folder")


def _cannot_write(folder: Path, reason: str | None) -> BadInput:
    return BadInput(f"Cannot write to {folder}: {reason}. Choose a folder with out=FOLDER.")
