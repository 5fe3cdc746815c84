"""Sorts the words of a command into flags, config files and overrides."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from rltrain.cli.help import COMMANDS
from rltrain.errors import BadInput, SeveralValues, nearest


class _FlagParser(argparse.ArgumentParser):
    """Flags may stand anywhere between the other words, which end up in `words`."""

    def __init__(self, command: str = "") -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self._see_help = f"See rltrain {command} --help." if command else "See rltrain --help."
        self.add_argument("words", nargs="*")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """Raises `BadInput` for a flag that is unknown."""
        flags, unknown = self.parse_known_intermixed_args(words)
        if {"-m", "--multirun"} & set(unknown):
            raise BadInput(f"-m sweeps a training command, and no other. {self._see_help}")
        if unknown:
            name = unknown[0].lstrip("-").partition("=")[0]
            raise BadInput(
                f"Unknown flag {unknown[0]}. Keys have no dashes: {name.replace('-', '_')}=VALUE. "
                + self._see_help
            )
        return flags

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. {self._see_help}")


def read_flags(
    words: Sequence[str], json: bool = False, config_dir: bool = False
) -> argparse.Namespace:
    """A command's `words` after its name, and `--json` and `--config-dir` if it takes them."""
    parser = _FlagParser(words[0])
    if json:
        parser.add_argument("--json", action="store_true")
    if config_dir:
        parser.add_argument("--config-dir", "-cd")
    return parser.read(words[1:])


def read_training_flags(words: Sequence[str]) -> argparse.Namespace:
    """Hydra's flags, and `files` and `overrides`."""
    parser = _FlagParser()
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--multirun", "-m", action="store_true")
    mode.add_argument("--run", "-r", action="store_true")
    mode.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    mode.add_argument("--info", "-i", nargs="?", const="all", choices=_INFO_TOPICS)
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-name", "-cn", "--config-path", "-cp")
    flags = parser.read(words)
    if flags.config_name:
        raise BadInput("Give your config file as an argument: rltrain my_experiment.yaml")
    if (flags.resolve or flags.package) and not flags.cfg:
        raise BadInput("--resolve and --package only go with --cfg job.")
    flags.multirun |= "hydra.mode=MULTIRUN" in flags.words
    flags.files = [Path(word).expanduser() for word in flags.words if is_config_file(word)]
    flags.overrides = [word for word in flags.words if not is_config_file(word)]
    if len(flags.files) > 1 and not flags.multirun:
        raise SeveralValues("A run takes one config file, but there are several.")
    if words and words[0].isalpha() and not any(word.startswith("=") for word in words):
        match = nearest(words[0], COMMANDS)
        hint = f"Did you mean {match}?" if match else "To train: rltrain algo=ppo env=CartPole-v1"
        raise BadInput(f"Unknown command {words[0]}. {hint}")
    return flags


_INFO_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


def is_config_file(word: str) -> bool:
    """Whether the word names a YAML file, and is no key whose value does."""
    if not word.lower().endswith((".yaml", ".yml")):
        return False
    return "=" not in word or Path(word).expanduser().is_file()
