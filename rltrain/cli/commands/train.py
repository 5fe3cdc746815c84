"""`rltrain KEY=VALUE...`: one run, or with `-m` a sweep."""

import os
from collections.abc import Sequence

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import PRIMARY, Composer, hydra_errors, overrides_of
from rltrain.cli.hydra.plugins import refuse_sweep_settings
from rltrain.errors import BadInput
from rltrain.sweeps.processes import start_server


def main(words: Sequence[str]) -> int:
    flags = read_training_flags(words)
    # As in ranks.count, which would wait for torch: Slurm and others also set WORLD_SIZE.
    if flags.multirun and "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1":
        raise BadInput("Every rank would run the whole sweep. Use -m or torchrun, not both.")
    if flags.multirun:
        start_server()
    composer = Composer(flags.overrides, flags.config_dir)
    overrides = composer.read(flags.files, flags.overrides, flags.multirun)
    if flags.multirun:
        from rltrain.cli.commands.sweep import Sweep

        return Sweep(composer, words, overrides).run()

    with composer.blaming_file(overrides):
        config = composer.compose(overrides)
        if flags.cfg or flags.info:
            complete = overrides_of(config)
            with hydra_errors():
                if flags.cfg:
                    composer.hydra.show_cfg(
                        PRIMARY, complete, flags.cfg, flags.package, flags.resolve
                    )
                else:
                    composer.hydra.show_info(flags.info, PRIMARY, complete)
            return 0

        refuse_sweep_settings(config.hydra)
        values = composer.plain(config)
        from rltrain.cli.jobs import make_request, run_alone  # waits for torch

        request = make_request(values, words, overrides, composer.chosen(config, overrides))
        return composer.run(config, lambda: run_alone(request))
