"""`rltrain keys`: each key of a training command, with its value and meaning."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rltrain.cli.arguments import is_config_file, read_flags, read_training_flags
from rltrain.cli.hydra.composer import Composer, overrides_of
from rltrain.cli.hydra.overrides import GROUPS, split
from rltrain.config.meanings import entries
from rltrain.config.nesting import merged
from rltrain.config.sb3_names import SB3_NAMES
from rltrain.errors import BadInput, nearest
from rltrain.reports.text import printable
from rltrain.runs.settings import spelled
from rltrain.system.console import show

HELP = """\
rltrain keys [FILE.yaml] [KEY=VALUE...] [WORD...] [--json]

Prints each key of a training command, with its meaning and the value that it would have.

  rltrain keys algo=sac
  rltrain keys algo=ppo env=CartPole-v1 clip

  KEY=VALUE          as for training; with an env, the values are those of its preset
  WORD               only the keys that have it in their name or meaning. A name of
                     Stable-Baselines3, such as learning_rate, finds ours
  --config-dir DIR   your own algorithms and presets; a key's comment is its meaning
  --json             prints a list of objects, each with key, value and meaning"""

_GROUP_MEANINGS = {
    "algo": "the algorithm; see rltrain list algos",
    "env": "a Gymnasium id, module:Id, package.module:factory or ./file.py:Class",
    "network": "auto, mlp, cnn, rnn, gru or lstm",
    "device": "auto, cpu, cuda, split (act on the CPU, learn on the GPU) or mps",
    "preset": "tuned settings, by default those for the algo and env; none turns them off",
}
_ALGO_MEANINGS = {  # every algorithm's file sets these, and need not explain them
    "algo.name": "in banners, tables and folder names",
    "algo._target_": "the algorithm's class, as module.Name or ./file.py:Name",
}
_WIDEST_SETTING, _NARROWEST_MEANING = 36, 30  # columns


class Key(NamedTuple):
    key: str
    value: Any
    meaning: str


def main(words: Sequence[str]) -> int:
    flags = read_flags(words, json=True, config_dir=True)
    wanted = [word for word in flags.words if "=" not in word and not is_config_file(word)]
    keys = _keys([word for word in flags.words if word not in wanted], flags.config_dir)
    found = [key for key in keys if all(_matches(key, word) for word in wanted)]
    if flags.json:
        show(json.dumps([key._asdict() for key in found]))
    elif found:
        show("\n".join(map(_line, found)))
    if not found:
        match = nearest(wanted[0], [name for key in keys for name in key.key.split(".")])
        hint = f"Did you mean {match}?" if match else "Another algo= has other keys."
        show(printable(f"No key of {keys[0].value} has {' '.join(wanted)}. {hint}"), sys.stderr)
    return 0


def _keys(words: Sequence[str], config_dir: str | None) -> list[Key]:
    flags = read_training_flags(words)
    composer = Composer(flags.overrides, config_dir)
    overrides = composer.read(flags.files, flags.overrides, sweeping=False)
    with composer.blaming_file(overrides):
        config = composer.compose(overrides)
        values = composer.plain(config, needs_env=False)
        if any(split(word)[0] not in GROUPS for word in overrides):
            _refuse_what_training_would(values)
    meanings = dict(_ALGO_MEANINGS)
    for layer in composer.layers(overrides_of(config)):
        # A preset's comments give reasons for its values, and no meanings.
        if not layer.path.startswith("preset/"):
            own = entries(layer.path, composer.text_of(layer.path))
            meanings |= {entry.key: entry.meaning for entry in own if entry.meaning}
    chosen = {group: config.hydra.runtime.choices[group] for group in GROUPS}
    chosen |= {"env": values["env"]["id"], "preset": values.pop("preset") or "none"}
    groups = [Key(group, chosen[group], _GROUP_MEANINGS[group]) for group in GROUPS]
    return [*groups, *_explained(values, meanings)]


def _refuse_what_training_would(values: dict[str, Any]) -> None:
    """A misspelt key must not be listed as if it had an effect."""
    from rltrain.training.config import read_config  # waits for torch

    if not isinstance(env := values["env"], dict):
        raise BadInput("env takes a name, such as env=CartPole-v1.")
    read_config(values if env["id"] or env["tasks"] else merged(values, {"env": {"id": "any"}}))


def _explained(
    values: Mapping[str, Any], meanings: Mapping[str, str], prefix: str = ""
) -> Iterator[Key]:
    """A mapping that has a meaning, such as a schedule, is one value."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and value and key not in meanings:
            yield from _explained(value, meanings, f"{key}.")
        elif key != "config_version":
            yield Key(key, value, meanings.get(key, ""))


def _matches(key: Key, word: str) -> bool:
    ours = SB3_NAMES.get(word, "").replace(",", " ").split()
    return key.key in ours or word.lower() in f"{key.key} {key.meaning}".lower()


def _line(key: Key) -> str:
    """A pipe gets one line for each key, for grep. A terminal gets the meaning wrapped."""
    setting = printable(f"{key.key}={spelled(key.value)}")
    line = f"{setting:<{_WIDEST_SETTING}}  {printable(key.meaning)}".rstrip()
    width = shutil.get_terminal_size().columns
    if not sys.stdout.isatty():
        return line
    if width >= _WIDEST_SETTING + _NARROWEST_MEANING:
        return textwrap.fill(line, width, subsequent_indent=" " * (_WIDEST_SETTING + 2))
    meaning = textwrap.wrap(printable(key.meaning), max(width - 4, 1))
    return "\n    ".join([setting, *meaning])
