"""Prints the programs that a run's compiled functions are lowered to on this machine.

python scripts/show_native.py algo=ppo env=CartPole-v1 network=lstm
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rltrain.cli.hydra.composer import Composer
from rltrain.compile.native.building import show
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal
from rltrain.training.builder import build
from rltrain.training.config import read_config


def main(words: list[str]) -> None:
    composer = Composer(words)
    config = read_config(composer.values(composer.read([], words, sweeping=False)))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        built = build(config, RunFolder(Path(folder)), Terminal(quiet=True), cleanup, {})
        for program in built.compiler.programs:
            print(f"# {program.name}\n{show(program.step)}\n")


if __name__ == "__main__":
    main([*sys.argv[1:], "device=cpu"])
