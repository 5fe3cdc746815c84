"""From composed values to a request for the runner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrain.cli.hydra.overrides import split
from rltrain.cli.hydra.retuning import RETUNED, as_it_started
from rltrain.cli.hydra.stored import stored_values
from rltrain.cli.output import print_summary
from rltrain.errors import BadInput
from rltrain.policy.files import read_architecture
from rltrain.runs.folder import RunFolder
from rltrain.runtime import ranks
from rltrain.sweeps.folder import SweepFolder
from rltrain.training.config import Config, read_config
from rltrain.training.runner import Request, train


def make_request(values: dict[str, Any], words: Sequence[str], overrides: Sequence[str]) -> Request:
    config, stored = read_config(values), None
    if config.run.dir and SweepFolder(Path(config.run.dir).expanduser()).holds_sweep():
        raise BadInput(f"{config.run.dir} holds a sweep. Add -m, or choose another dir.")
    if config.run.resume:
        folder = RunFolder(Path(str(config.run.dir)).expanduser())
        if folder.holds_run():
            # Without a config, the run was cut off before its first step.
            stored = read_config(stored_values(folder)) if folder.config_file.exists() else config
    typed_keys = [split(word)[0] for word in overrides]
    if config.run.preset in RETUNED:
        kept = as_it_started(values, _started_with(config, stored), typed_keys)
        config = config if kept == values else read_config(kept)
    return Request(config, words, typed_keys, stored)


def _started_with(config: Config, stored: Config | None) -> dict[str, Any]:
    """The settings that the run's weights come from, if it has any."""
    if stored and stored is not config:
        return stored.stored()
    if (
        config.run.init_from
        and read_architecture(Path(config.run.init_from)).head.kind == "gaussian"
    ):
        return {"algo": {"squash": False}}
    return {}


def run_alone(request: Request) -> int:
    run = train(request)
    if ranks.leads():
        print_summary(run)
    return run.stop.exit_status if run.stop and run.info["status"] == "stopped" else 0
