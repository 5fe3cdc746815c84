"""One run that a command has asked for: its request, and its exit status."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrain.cli.hydra.overrides import split
from rltrain.cli.output import print_summary
from rltrain.config.user_overrides import UserOverrides
from rltrain.errors import BadInput
from rltrain.runtime import ranks
from rltrain.sweeps.folder import SweepFolder
from rltrain.training import requests
from rltrain.training.runner import Request, train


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
        print_summary(run)
    return run.stop.exit_status if run.stop and run.info["status"] == "stopped" else 0
