"""A run that is no job of a sweep: its request, its closing summary and its exit status."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrain.cli.hydra.overrides import split
from rltrain.config.user_overrides import UserOverrides
from rltrain.errors import BadInput
from rltrain.reports.catalogue import read_run
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import format_score, format_scores
from rltrain.runtime import ranks
from rltrain.sweeps.folder import SweepFolder
from rltrain.system.console import quoted, show
from rltrain.training import requests
from rltrain.training.resume import resume_command
from rltrain.training.runner import Request, Run, train


def make_request(
    values: dict[str, Any],
    words: Sequence[str],
    overrides: Sequence[str],
    chosen: UserOverrides | None = None,
) -> Request:
    """The request for a run that is no job of a sweep."""
    request = requests.make_request(values, words, [split(word)[0] for word in overrides], chosen)
    folder = request.config.run.dir
    if folder and SweepFolder(Path(folder).expanduser()).holds_sweep():
        raise BadInput(f"{folder} holds a sweep. Add -m, or choose another dir.")
    return request


def run_alone(request: Request) -> int:
    """Train, print the summary, and return the exit status."""
    run = train(request)
    if ranks.leads():
        _print_summary(run)
    return run.stop.exit_status if run.stop and run.info["status"] == "stopped" else 0


def _print_summary(run: Run) -> None:
    """Say how the run has ended, and what the user may do next."""
    info, folder = run.info, quoted(str(run.dir))
    if run.stop and info["status"] == "stopped":
        show(f"Stopped by {run.stop.reason} at step {info['step']:,}, and saved. To go on:")
        show(f"  {resume_command(folder, ranks.count())}")
        return
    show(f"Finished {info['step']:,} steps in {info['seconds']:.1f} s: {run.dir}")
    if final := info["final_evaluation"]:
        show(f"  last.pt  {format_scores(final)}")
    if best := info["best_evaluation"]:
        show(f"  best.pt  {format_scores(best)}, at step {best['step']:,}")
    show("Next:")
    show(f"  rltrain eval {folder}")
    show(f"  {resume_command(folder, ranks.count())} steps={2 * info['step']}")
    show(f"  tensorboard --logdir {folder}")
    if warning := over_limit_warning(run):
        show(warning)


def over_limit_warning(run: Run) -> str | None:
    """What to say last about a run that has ended over its cost limit."""
    stored = read_run(RunFolder(run.dir))
    cost, limit = stored.final_cost(), stored.cost_limit
    if cost is None or limit is None or cost <= limit:
        return None
    best = (run.info["best_evaluation"] or {}).get(stored.cost_field)
    advice = "Train on, or raise algo.constraint.margin." if limit else "Train on."
    if best is not None and best <= limit:
        advice = f"best.pt kept it, at {format_score(best)}. {advice}"
    return (
        f"The run has ended over its cost limit: last.pt costs {format_score(cost)}, "
        f"and the limit is {limit:g}. {advice}"
    )
