"""Finds run folders and reads what they say of themselves, without torch and without writing."""

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rltrain.config.references import unescaped
from rltrain.errors import BadInput, Notify
from rltrain.reports.migrations import flaw_without_a_checksum
from rltrain.reports.text import counted, natural_order
from rltrain.runs import csv_log
from rltrain.runs.csv_files import UnreadableTable, read_numbers
from rltrain.runs.folder import LOCK_FILE, RunFolder
from rltrain.runs.recovery import checkpoint_files

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast


@dataclass(frozen=True)
class StoredRun:
    """A run as its folder describes it."""

    path: Path  # as the user would write it
    status: str  # run.json's, or starting, killed or damaged
    problem: str | None = None  # why it failed, or what is damaged
    info: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)  # empty if it cannot be read
    algo: str = ""
    env: str = ""
    seed: int | None = None
    label: str | None = None
    is_baseline: bool = False  # it stands for a baseline, played as the run at `path` was

    def final(self, name: str) -> float | None:
        """A field of the final evaluation."""
        return finite((self.info.get("final_evaluation") or {}).get(name))

    @property
    def cost_limit(self) -> float | None:
        return finite(self.config.get("algo", {}).get("cost_limit"))

    @property
    def cost_field(self) -> str:
        """The field of an evaluation that a cost limit applies to."""
        constraint = self.config.get("algo", {}).get("constraint")
        is_discounted = isinstance(constraint, dict) and constraint.get("discounted")
        has_limit = self.cost_limit is not None
        return "discounted_cost_mean" if is_discounted and has_limit else "cost_mean"

    def final_cost(self) -> float | None:
        """What a finished run with a limit costs: in its final evaluation, or else in training."""
        if self.cost_limit is None or self.status != "finished":
            return None
        if self.info.get("final_evaluation"):
            return self.final(self.cost_field)
        with suppress(BadInput, IndexError):
            tag = f"episode/{self.cost_field.removesuffix('_mean')}"
            return float(self.numbers("metrics.csv", tag)[-1, 0])
        return None

    def is_over_limit(self) -> bool | None:
        """Whether the run has ended over its cost limit, if it has both an end and a limit."""
        cost, limit = self.final_cost(), self.cost_limit
        return None if cost is None or limit is None else cost > limit

    def numbers(self, file: str, *columns: str) -> np.ndarray:
        """Those columns of a CSV file, in the order of its steps. Raises `BadInput`."""
        try:
            return read_numbers(self.path / file, columns)
        except OSError as error:
            raise BadInput(f"Cannot read {self.path / file}: {error.strerror}.") from None

    def doubt_about(self, file: str, *columns: str) -> str | None:
        """Why those columns of a finished run's CSV file may not be what the run wrote."""
        path = self.path / file
        try:
            written = csv_log.Written(**self.info["records"][file])
            is_untouched = csv_log.is_untouched(path, written)
        except (KeyError, TypeError):
            return flaw_without_a_checksum(path, columns)
        try:
            flaw = (not is_untouched and csv_log.recover(path, written).flaw) or written.flaw
        except UnreadableTable as error:
            return str(error)
        return flaw and f"{path} {flaw}."


def finite(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and math.isfinite(value) else None


def find_runs(folder: Path) -> list[StoredRun]:
    """The run in `folder`, or all those below it."""
    try:
        folder.stat()
    except OSError as error:
        raise BadInput(f"Cannot read {folder}: {error.strerror}. Check the path.") from None
    return list(_search(folder, ())) if folder.is_dir() else []


def _search(folder: Path, parents: tuple[str, ...]) -> Iterator[StoredRun]:
    if (real := os.path.realpath(folder)) in parents:  # a link back up
        return
    try:
        entries = {entry.name: entry for entry in os.scandir(folder)}
    except OSError as error:
        yield StoredRun(folder, "damaged", f"it cannot be read: {error.strerror}")
        return
    if "run.json" in entries:
        yield read_run(RunFolder(folder))
        return
    below = [
        run
        for name in sorted(entries, key=natural_order)
        if not name.startswith(".") and os.path.isdir(entries[name])  # noqa: PTH112 (never raises)
        for run in _search(folder / name, (*parents, real))
    ]
    yield from below
    ours = LOCK_FILE in entries or entries.keys() >= {"config.yaml", "episodes.csv"}
    if ours and not below and "multirun.yaml" not in entries:
        yield read_run(RunFolder(folder))


def read_run(folder: RunFolder) -> StoredRun:
    """The run in `folder`, however damaged."""
    try:
        info, status = _info_and_status(folder)
        config = yaml.load(folder.config_file.read_bytes(), _LOADER)
        return _described(folder.shown, status, info, config)
    except FileNotFoundError as error:
        if folder.is_claimed():
            return StoredRun(folder.shown, "starting")
        problem = f"it has no {Path(error.filename).name}"
    except OSError as error:
        problem = f"its {Path(error.filename or 'files').name} cannot be read: {error.strerror}"
    except BadInput as error:
        problem = str(error).replace(f"{folder.path}{os.sep}", "its ").removesuffix(".")
    except (yaml.YAMLError, ValueError):
        problem = "its config.yaml is not valid YAML"
    if "run.json" in problem and "Upgrade" not in problem and checkpoint_files(folder.path):
        problem += "; rltrain resume writes it again from the checkpoint"
    return StoredRun(folder.shown, "damaged", problem)


def _info_and_status(folder: RunFolder) -> tuple[dict[str, Any], Any]:
    info = folder.read_info_file()
    if info.get("status") == "running" and not folder.is_claimed():
        info = folder.read_info_file()  # it may have ended in good order just now
        if info.get("status") == "running" and not folder.is_claimed():
            return info, "killed"
    return info, info.get("status")


def _described(path: Path, status: Any, info: dict[str, Any], config: Any) -> StoredRun:
    final = info.get("final_evaluation") or {}
    if not (isinstance(status, str) and type(info.get("step")) is int and isinstance(final, dict)):
        raise BadInput("its run.json lacks a valid status, step or final evaluation")
    try:
        env = config["env"]
        ids = [task.get("id") or env["id"] for task in env.get("tasks") or [env]]
        name = "+".join(dict.fromkeys(each.rpartition(":")[2] for each in ids))
        algo, seed = str(config["algo"]["name"]), int(config["seed"])
        config["checkpoint"]  # the last section, so the file is whole
    except (KeyError, TypeError, AttributeError, ValueError):
        raise BadInput("its config.yaml is incomplete") from None
    label = None if config.get("label") is None else unescaped(str(config["label"]))
    problem = str(info["error"]).partition("\n")[0] if info.get("error") else None
    return StoredRun(path, status, problem, info, config, algo, name, seed, label)


def distinct_runs(
    paths: Sequence[Path],
    notify: Notify,
    names: Mapping[Path, str] | None = None,
    not_runs: Collection[str] = (),
) -> list[StoredRun]:
    """The runs in `paths` and in the folders of `names`, whose labels these names replace.

    `not_runs` are names of files and folders that a `sweep/*` brings along.
    """
    runs: dict[Path, StoredRun] = {}
    for path in paths:
        found = find_runs(path)
        is_expected = path.name in ("multirun.yaml", "sweep.json", *not_runs)
        if not found and len(paths) + len(names or ()) > 1 and not is_expected:
            notify(f"{path} holds no run.")
        for run in found:
            if runs.setdefault(run.path.resolve(), run) is not run:
                notify(f"{run.path} is given twice, and counts once.")
    # The name of an inner folder comes last, and so wins.
    for path, name in sorted((names or {}).items(), key=lambda each: len(each[0].resolve().parts)):
        if not (found := find_runs(path)):
            raise _no_run_in(path)
        runs |= {run.path.resolve(): replace(run, label=name) for run in found}
    if not runs:
        raise _no_run_in(paths[0] if len(paths) == 1 else "these folders")
    # A search has given these up on purpose, so one note does for all.
    if pruned := sum(run.status == "pruned" for run in runs.values()):
        notify(f"Left out: {counted(pruned, 'run')} that a search has pruned.")
    return [run for run in runs.values() if run.status != "pruned"]


def finished_runs(runs: Sequence[StoredRun], notify: Notify) -> list[StoredRun]:
    """Those that have finished. `notify` hears of each of the others."""
    for run in runs:
        if run.status != "finished":
            step = f" at step {run.info['step']:,}" if run.info and run.status != "running" else ""
            reason = f": {run.problem.removesuffix('.')}" if run.problem else ""
            notify(f"{run.path} is left out ({run.status}{step}){reason}.")
    if finished := [run for run in runs if run.status == "finished"]:
        return finished
    raise BadInput("No run has finished. Wait for one, or finish it with rltrain resume RUN.")


def _no_run_in(where: Path | str) -> BadInput:
    return BadInput(f"There is no run in {where}. Name the folder of a run or of a sweep.")
