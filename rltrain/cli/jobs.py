"""From composed values to a request for the runner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrain.cli.output import print_summary
from rltrain.cli.overrides import split
from rltrain.cli.stored import stored_values
from rltrain.cli.sweeps.folder import SweepFolder
from rltrain.config import read_config
from rltrain.errors import BadInput
from rltrain.runner import Request, train
from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks


def make_request(values: dict[str, Any], words: Sequence[str], overrides: Sequence[str]) -> Request:
    config, stored = read_config(values), None
    if config.run.dir and SweepFolder(Path(config.run.dir).expanduser()).holds_sweep():
        raise BadInput(f"{config.run.dir} holds a sweep. Add -m, or choose another dir.")
    if config.run.resume:
        folder = RunFolder(Path(str(config.run.dir)).expanduser())
        if folder.holds_run():
            # Without a config, the run was cut off before its first step.
            stored = read_config(stored_values(folder)) if folder.config_file.exists() else config
    return Request(config, words, [split(word)[0] for word in overrides], stored)


def run_alone(request: Request) -> int:
    run = train(request)
    if ranks.leads():
        print_summary(run)
    return run.stop.exit_status if run.stop and run.info["status"] == "stopped" else 0
