"""`rltrain KEY=VALUE...`: one run, or with `-m` a sweep."""

from collections.abc import Sequence

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.single_run import refuse_sweep_settings, run_as_job, show_config


def main(words: Sequence[str]) -> int:
    flags = read_training_flags(words)
    if flags.multirun:
        from rltrain.cli.commands import sweep

        return sweep.main(words)
    composer = Composer(flags.overrides, flags.config_dir)
    overrides = composer.read(flags.files, flags.overrides, sweeping=False)
    with composer.blaming_file(overrides):
        config = composer.compose(overrides)
        if flags.cfg or flags.info:
            show_config(composer, config, flags)
            return 0
        refuse_sweep_settings(config.hydra)
        values = composer.plain(config)
        from rltrain.cli.jobs import make_request, run_alone  # waits for torch

        request = make_request(values, words, overrides, composer.chosen(config, overrides))
        return run_as_job(composer, config, lambda: run_alone(request))
