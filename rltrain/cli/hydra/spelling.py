"""Spells Python's values as the `key=value` words of a command."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from rltrain.cli.hydra.overrides import GROUPS, NAMING_KEYS, TEXT_KEYS, parse_one
from rltrain.config.limits import MOST_LEVELS
from rltrain.envs.finding import importable_id
from rltrain.errors import BadInput

_SECTIONS = (*GROUPS, "eval", "log", "checkpoint")
# These take their text as it is, without quotes.
_NAMES = (*GROUPS, *TEXT_KEYS, *(f"{group}.{name}" for group, name in NAMING_KEYS.items()))
_NAMING_CODE = ("_target_", "env.wrappers", "log.to")


def as_words(settings: Mapping[str, Any]) -> Iterator[str]:
    """A word for each key, which may be dotted. A section's dict gives one for each of its keys."""
    for key, value in settings.items():
        if key in _SECTIONS and isinstance(value, Mapping):
            yield from as_words({f"{key}.{name}": item for name, item in value.items()})
            continue
        plain = _plain(str(key), value, levels=0)
        if key in _NAMES and isinstance(plain, str):
            yield f"{key}={plain}"
        else:
            yield f"{key}={_checked_spelling(key, plain)}"


def _plain(key: str, value: Any, levels: int) -> Any:
    if levels > MOST_LEVELS:
        raise BadInput(f"{key} nests deeper than the limit of {MOST_LEVELS} levels. Flatten it.")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(f"{key}.{name}", item, levels + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, item, levels + 1) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value) and key.endswith(_NAMING_CODE):
        if name := importable_id(value):
            return name
        raise BadInput(
            f"{key} has to be found again by name, when the run is resumed or loaded. "
            "Define it at the top of a module that you import, not in a notebook or the script."
        )
    raise BadInput(
        f"{key} is {value!r}, which a config cannot hold. Pass numbers, text, lists and dicts."
        + " To give the env other objects, pass env=lambda: MyEnv(...)." * ("kwargs" in key)
    )


def _checked_spelling(key: str, value: Any) -> str:
    """Hydra has no quotes for a dict's keys, so it would read some as others."""
    text = _spelled(value)
    with suppress(HydraException):
        if repr(parse_one(f"key={text}").value()) == repr(value):
            return text
    raise BadInput(f"{key} holds a key that a command cannot spell. Put it in a YAML file.")


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{','.join(f'{name}:{_spelled(item)}' for name, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else repr(value).lower()
