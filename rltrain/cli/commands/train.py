"""`rltrain KEY=VALUE...`: one run, or with `-m` a sweep."""

import os
from collections.abc import Sequence

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.plugins import refuse_sweep_settings
from rltrain.cli.hydra.single_run import run_as_job, show_config, show_info
from rltrain.errors import BadInput
from rltrain.sweeps.processes import start_server


def main(words: Sequence[str]) -> int:
    """Train as the words say, and return the exit status."""
    flags = read_training_flags(words)
    # As in ranks.count, which would wait for torch: Slurm and others also set WORLD_SIZE.
    if flags.multirun and "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1":
        raise BadInput("Every rank would run the whole sweep. Use -m or torchrun, not both.")
    if flags.multirun:
        start_server()
    composer = Composer(flags.overrides, flags.config_dir)
    overrides = composer.read(flags.files, flags.overrides, flags.multirun)
    if flags.multirun:
        from rltrain.cli.hydra.sweeping.sweep import Sweep

        return Sweep(composer, words, overrides).run()

    with composer.blaming_file(overrides):
        config = composer.compose(overrides)
        if flags.cfg:
            show_config(composer, config, flags.cfg, flags.package, flags.resolve)
            return 0
        if flags.info:
            show_info(composer, config, flags.info)
            return 0

        refuse_sweep_settings(config.hydra)
        values = composer.plain(config)
        from rltrain.cli.jobs import make_request, run_alone  # waits for torch

        request = make_request(values, words, overrides, composer.chosen(config, overrides))
        return run_as_job(composer, config, lambda: run_alone(request))
