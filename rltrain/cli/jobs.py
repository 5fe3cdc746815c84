"""From composed values to a request for the runner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrain.cli.composer import FILE_GROUP, Composer
from rltrain.cli.config_files import read_file
from rltrain.cli.output import print_summary
from rltrain.cli.overrides import split
from rltrain.config import read_config
from rltrain.runner import Request, train
from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks


def make_request(values: dict[str, Any], words: Sequence[str], overrides: Sequence[str]) -> Request:
    config, stored = read_config(values), None
    if config.run.resume:
        folder = RunFolder(Path(str(config.run.dir)).expanduser())
        if folder.holds_run():
            # Without a config, the run was cut off before its first step.
            stored = read_config(stored_values(folder)) if folder.config_file.exists() else config
    return Request(config, words, [split(word)[0] for word in overrides], stored)


def stored_values(
    folder: RunFolder, overrides: Sequence[str] = (), config_dir: str | None = None
) -> dict[str, Any]:
    """A run's config over today's defaults, which supply the keys added since it was written."""
    folder.read_info()  # refuses a newer format before its keys can confuse
    values = read_file(folder.config_file)
    composer = Composer(overrides, config_dir)
    choice = composer.add_file("stored run", values | {"preset": None})
    return composer.values([f"{FILE_GROUP}={choice}", *overrides]) | {
        "preset": values.get("preset")
    }


def run_alone(request: Request) -> int:
    run = train(request)
    if ranks.leads():
        print_summary(run)
    return run.stop.exit_status if run.stop and run.info["status"] == "stopped" else 0
