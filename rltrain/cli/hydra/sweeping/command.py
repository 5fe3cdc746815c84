"""Reads the words of `rltrain -m` or `rltrain tune`, and runs the grid or the search."""

import os
from collections.abc import Sequence

from rltrain.cli.arguments import read_training_flags
from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.sweeping.sweep import Sweep
from rltrain.cli.hydra.sweeping.swept_jobs import SweptJobs
from rltrain.errors import BadInput, import_extra
from rltrain.sweeps.processes import start_server

_TRIALS = "hydra.sweeper.n_trials="


def run_sweep(words: Sequence[str]) -> int:
    """Run the sweep that the whole command `words` asks for, and return the exit status."""
    # As in ranks.count, which would wait for torch: Slurm and others also set WORLD_SIZE.
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1":
        which = "rltrain tune" if is_tune(words) else "-m"
        raise BadInput(f"Every rank would run the whole sweep. Use {which} or torchrun, not both.")
    start_server()
    swept = read_sweep(words)
    if swept.kind != "OptunaSweeper":
        if is_tune(words):
            raise BadInput("rltrain tune always searches with Optuna. Remove hydra/sweeper.")
        return Sweep(swept, words).run()
    import_extra("optuna", "optuna")
    from rltrain.cli.hydra.sweeping.searching import run_search

    return run_search(swept, words)


def read_sweep(words: Sequence[str]) -> SweptJobs:
    """The jobs that the whole command `words` describes."""
    if is_tune(words):
        for word in words:
            if word.partition("=")[0] in ("--cfg", "-c", "--info", "-i", "--run", "-r"):
                raise BadInput(f"{word} is for a single run. Leave out {word}, or tune.")
        words = ["-m", "hydra/sweeper=optuna", *words[1:]]
    flags = read_training_flags(words)
    typed = flags.overrides
    if any(word.startswith("trials=") for word in typed):  # so that the later of the two wins
        typed = [word.replace(_TRIALS, "trials=") for word in typed]
    composer = Composer(typed, flags.config_dir)
    return SweptJobs(composer, composer.read(flags.files, typed, sweeping=True))


def is_tune(words: Sequence[str]) -> bool:
    """Whether the command is `rltrain tune`, and not `-m`."""
    return words[0] == "tune"
