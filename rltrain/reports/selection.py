"""The runs that a command's folders stand for, each once."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rltrain.errors import BadInput
from rltrain.reports.catalogue import StoredRun, find_runs
from rltrain.reports.groups import Notify
from rltrain.reports.text import counted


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
    return _without_pruned(list(runs.values()), notify)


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


def _without_pruned(runs: list[StoredRun], notify: Notify) -> list[StoredRun]:
    """A search has given these up on purpose, so one note does for all."""
    kept = [run for run in runs if run.status != "pruned"]
    if pruned := len(runs) - len(kept):
        notify(f"Left out: {counted(pruned, 'run')} that a search has pruned.")
    return kept


def _no_run_in(where: Path | str) -> BadInput:
    return BadInput(f"There is no run in {where}. Name the folder of a run or of a sweep.")
