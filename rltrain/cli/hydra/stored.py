"""Configs that were resolved earlier, read over today's defaults for the keys added since."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from rltrain.cli.hydra.composer import FILE_GROUP, Composer
from rltrain.cli.hydra.config_files import read_file
from rltrain.runs.folder import RunFolder, escaped

_but_for_the_seed: dict[str, dict[str, Any]] = {}


def stored_values(
    folder: RunFolder, overrides: Sequence[str] = (), config_dir: str | None = None
) -> dict[str, Any]:
    folder.read_info()  # refuses a newer format before its keys can confuse
    return over_defaults(read_file(folder.config_file).values, overrides, config_dir)


def over_defaults(
    values: dict[str, Any], overrides: Sequence[str], config_dir: str | None
) -> dict[str, Any]:
    if config_dir or "seed" not in values or re.search(r"\$\{|seed=", repr([values, overrides])):
        return _composed(values, overrides, config_dir)
    # Composing is slow, and most of a sweep's runs differ in the seed alone.
    key = repr([values | {"seed": 0}, overrides])
    if key not in _but_for_the_seed:
        _but_for_the_seed[key] = _composed(values, overrides, None)
    return copy.deepcopy(_but_for_the_seed[key]) | {"seed": values["seed"]}


def _composed(
    values: dict[str, Any], overrides: Sequence[str], config_dir: str | None
) -> dict[str, Any]:
    composer = Composer(overrides, config_dir)
    choice = composer.add_file("stored run", values | {"preset": None})
    composed = composer.values([f"{FILE_GROUP}={choice}", *overrides])
    return composed | {"preset": values.get("preset")}


def literal(value: Any) -> Any:
    """`value`, with its text escaped so that Hydra finds no interpolation in it."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    return escaped(value) if isinstance(value, str) else value
