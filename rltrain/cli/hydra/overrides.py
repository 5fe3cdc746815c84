"""`key=value` words: reads them as people type them, and spells them as Hydra's grammar needs."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rltrain.config.limits import MOST_LEVELS
from rltrain.config.nesting import leaves, merged
from rltrain.envs.finding import importable_id
from rltrain.errors import BadInput, SeveralValues

GROUPS = ("algo", "env", "network", "device", "preset")
NAMING_KEYS = {"algo": "name", "env": "id"}  # setting one of these makes the group's choice
TEXT_KEYS = ("dir", "label")
_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2}|~)(?P<key>[\w.@/-]+)=(?P<value>.*)", re.DOTALL)
SECTIONS = (*GROUPS, "eval", "log", "checkpoint")
# These take their text as it is, without quotes.
_NAMES = (*GROUPS, *TEXT_KEYS, *(f"{group}.{name}" for group, name in NAMING_KEYS.items()))
_NAMING_CODE = ("_target_", "env.wrappers", "log.to")


def split(word: str) -> tuple[str, str]:
    """The key, without a `+` or `~`, and the value as it was typed."""
    if match := _OVERRIDE.fullmatch(word):
        return match["key"], match["value"]
    if re.fullmatch(r"~[\w./]+", word):
        return word[1:], ""
    raise BadInput(f"Cannot read {word!r}. Write key=value, with no spaces around the = sign.")


def for_hydra(word: str, sweeping: bool) -> str:
    key, value = split(word)
    if key in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
        raise BadInput(f"{key} does not choose the folder here. Use dir=FOLDER.")
    if word == "~preset":
        return "preset=none"
    if word.startswith("~") or key.startswith(("hydra.", "hydra/")):
        return word
    if not value:
        raise BadInput(f"{key}= needs a value.")
    key = {f"{group}.{name}": group for group, name in NAMING_KEYS.items()}.get(key, key)
    if key in GROUPS:
        return f"{key}={','.join(_choices(key, value, sweeping))}"
    if key in TEXT_KEYS and value != "null":
        texts = value.split(",") if sweeping and key != "dir" else [value]
        return f"++{key}={','.join(in_quotes(_unquoted(text)) for text in texts)}"
    # `++` lets any key through; the typed config then names the nearest one to a typo.
    value = _value(key, value, sweeping)
    return f"++{key}={_whole_schedules(value) if key.startswith('algo.') else value}"


def parse_one(word: str) -> Override:
    return OverridesParser.create().parse_override(word)


def nested_values(words: Iterable[str]) -> dict[str, Any]:
    """Plain values by section, for commands that compose no config."""
    values: dict[str, Any] = {}
    for word in words:
        key, text = split(word)
        for earlier, _ in leaves(values):
            if key.startswith(f"{earlier}."):
                raise BadInput(f"{key} conflicts with an earlier {earlier}=. Keep one of them.")
        value: Any = parse_one(f"key={_value(key, text, sweeping=False)}").value()
        for name in reversed(key.split(".")):
            value = {name: value}
        values = merged(values, value)
    return values


def choice_name(group: str, choice: str) -> str:
    """Hydra's name for a choice. An env's path could not be one as it is."""
    if group in ("preset", "env") and choice == "null":
        return "none"
    if re.fullmatch(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", choice, re.ASCII):
        return choice
    return quote(choice, safe="").replace(".", "%2E").replace("~", "%7E")


def _choices(group: str, value: str, sweeping: bool) -> list[str]:
    if _unquoted(value) != value or (group == "env" and value.count(".py:") == 1 and not sweeping):
        return [choice_name(group, _unquoted(value))]
    choices = re.sub(r"^choice\((.*)\)$", r"\1", value).split(",")
    if value == "null" and group not in ("preset", "env"):
        raise BadInput(f"{group} cannot be null. Leave it out to get the default.")
    if group == "device" and ":" in value:
        raise BadInput(f"device= takes a kind of device. Use device.training={value}.")
    if len(choices) > 1 and not sweeping:
        raise SeveralValues(f"{group}={value} has several choices.")
    return [choice_name(group, choice.strip()) for choice in choices]


def _value(key: str, value: str, sweeping: bool) -> str:
    brackets = ((char in "[{(") - (char in "]})") for char in value)
    if max(itertools.accumulate(brackets), default=0) > MOST_LEVELS:
        raise BadInput(f"{key} nests deeper than the limit of {MOST_LEVELS} levels. Flatten it.")
    try:
        is_sweep = parse_one(f"key={value}").is_sweep_override()
    except HydraException:
        if value.startswith(("[", "{", "'", '"')) and not re.search(r"[\]}][^\]}]+$", value):
            raise BadInput(
                f"Cannot read {key}={value}. Close each bracket, put text in quotes, "
                "and quote the whole word for the shell."
            ) from None
        return in_quotes(value)  # text with accents, brackets or an = sign
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*", value):
        raise BadInput(f"Commas separate a sweep's values. Write {key}={value.replace(',', '_')}.")
    if is_sweep and not sweeping:
        raise SeveralValues(
            f"{key}={value} has several values. For a list, write '{key}=[{value}]'."
        )
    return value


def _whole_schedules(value: str) -> str:
    """Mappings merge, so a schedule would silently keep the `fraction` of the one it replaces."""

    def complete(mapping: re.Match[str]) -> str:
        names = set(re.findall(r"(\w+)\s*:", mapping[1]))
        return f"{{{mapping[1]},fraction:1.0}}" if names == {"start", "end"} else mapping[0]

    return re.sub(r"\{([^{}]*)\}", complete, value)


def in_quotes(text: str) -> str:
    """`text` as one value of Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def _unquoted(text: str) -> str:
    match = re.fullmatch(r"'([^']*)'|\"([^\"]*)\"", text)
    return text[1:-1] if match else text


def as_words(settings: Mapping[str, Any]) -> Iterator[str]:
    """A word for each key, which may be dotted. A section's dict gives one for each of its keys."""
    for key, value in settings.items():
        if key in SECTIONS and isinstance(value, Mapping):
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
        return in_quotes(value)
    return "null" if value is None else repr(value).lower()
