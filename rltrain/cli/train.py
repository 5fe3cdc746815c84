"""`rltrain KEY=VALUE...`: one run, or with `-m` a sweep."""

from collections.abc import Sequence

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.composer import FILE_GROUP, PRIMARY, Composer, hydra_errors
from rltrain.cli.config_files import read_file
from rltrain.cli.overrides import GROUPS, for_hydra, split


def main(words: Sequence[str]) -> int:
    flags = read_training_flags(words)
    composer = Composer(flags.overrides, flags.config_dir)
    overrides = [
        word if _names_own_group(word, composer) else for_hydra(word, flags.multirun)
        for word in flags.overrides
    ]
    if flags.files:
        choices = [
            composer.add_file(str(file), {"label": file.stem} | read_file(file))
            for file in flags.files
        ]
        overrides.insert(0, f"{FILE_GROUP}={','.join(choices)}")

    if flags.multirun:
        from rltrain.cli.sweep import Sweep  # like `jobs`, it waits for torch

        return Sweep(composer, words, overrides).run()

    if flags.cfg or flags.info:
        composer.compose(overrides)
        with hydra_errors():
            if flags.cfg:
                composer.hydra.show_cfg(PRIMARY, overrides, flags.cfg, flags.package, flags.resolve)
            else:
                composer.hydra.show_info(flags.info, PRIMARY, overrides)
        return 0

    values = composer.values(overrides)
    from rltrain.cli.jobs import make_request, run_alone

    request = make_request(values, words, overrides)
    return composer.run(overrides, lambda: run_alone(request))


def _names_own_group(word: str, composer: Composer) -> bool:
    """Whether the word adds a group from --config-dir, as in `+experiment=long`."""
    key = split(word)[0]
    return word.startswith("+") and key not in GROUPS and bool(composer.options(key))
