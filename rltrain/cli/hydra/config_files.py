"""The user's own config file, such as a run's `config.yaml`."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rltrain.cli.hydra.overrides import GROUPS, NAMING_KEYS, SECTIONS, choice_name
from rltrain.config.yaml_files import read_users_yaml
from rltrain.errors import BadInput

_HYDRA_GROUPS = ("hydra/launcher", "hydra/sweeper", "hydra/sweeper/sampler")
_OWN_KEYS = ("kwargs", "params")  # in these mappings, a dot is part of a key's name


@dataclass(frozen=True)
class ConfigFile:
    """A file's nested values, and where in it each was written."""

    path: Path
    values: dict[str, Any]
    lines: dict[str, int]  # of each dotted key that has a value

    @contextmanager
    def blamed(self, typed_keys: Collection[str]) -> Iterator[None]:
        """Put the file and line before each complaint about a key whose value came from here."""
        try:
            yield
        except BadInput as error:
            lines = [self._located(line, typed_keys) for line in str(error).splitlines()]
            raise BadInput("\n".join(lines)) from None

    def _located(self, complaint: str, typed_keys: Collection[str]) -> str:
        """Our complaints name their key in the first sentence, as `hydra_errors` does too."""
        first_sentence = complaint.partition(". ")[0]
        for word in re.findall(r"\w[\w./]*\w", first_sentence):
            key = re.sub(r"\.\d+(\..*)?$", "", word)  # a position in a list
            if key in typed_keys:
                break
            if key in self.lines:
                return f"{self.path}, line {self.lines[key]}: {complaint}"
        return complaint


def read_file(path: Path) -> ConfigFile:
    """Read a config file, in which keys may be nested or dotted."""
    file = read_users_yaml(path)
    try:
        values = _nested(file.values)
    except BadInput as error:
        raise BadInput(f"Cannot read the config file {path}: {error}") from None
    _complete_schedules(values.get("algo"))
    lines = dict(_lines_of_keys(file.root))
    naming = {group: f"{group}.{name}" for group, name in NAMING_KEYS.items()}
    return ConfigFile(path, values, lines | {g: lines[k] for g, k in naming.items() if k in lines})


def as_hydra_config(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the names in a file (`algo: ppo`) into group choices, which the command line beats."""
    config, choices = dict(values), {}
    if "defaults" in config:
        raise BadInput("A config file has no defaults list. Name groups directly: `algo: ppo`.")
    for group in (*GROUPS, *_HYDRA_GROUPS):
        section = config.get(group)
        if isinstance(section, dict):
            config[group] = dict(section)
            if NAMING_KEYS.get(group) in section:
                choices[group] = config[group].pop(NAMING_KEYS[group]) or "none"
        elif isinstance(section, list):
            raise BadInput(f"{group} takes one name. To sweep, type: -m {group}=FIRST,SECOND")
        elif section is not None or (group == "preset" and group in config):
            choices[group] = config.pop(group) or "none"
    for name in (*SECTIONS, "hydra"):
        if config.get(name, {}) is None:  # an empty section
            del config[name]
    for name, inner in (("env", "kwargs"), ("eval", "env")):
        if isinstance(config.get(name), dict) and config[name].get(inner, {}) is None:
            config[name] = {key: value for key, value in config[name].items() if key != inner}
    defaults = [{f"override /{g}": choice_name(g, str(choice))} for g, choice in choices.items()]
    return {"defaults": ["_self_", *defaults], **config}


def _lines_of_keys(mapping: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, int]]:
    for key, value in mapping.value:
        if isinstance(value, yaml.MappingNode) and value.value:
            inner = "" if key.value == "<<" else f"{key.value}."
            yield from _lines_of_keys(value, prefix + inner)
        if prefix or not isinstance(value, yaml.MappingNode):
            yield f"{prefix}{key.value}", key.start_mark.line + 1


def _nested(section: dict[Any, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in section.items():
        _put(values, str(key), value)
    return values


def _put(values: dict[str, Any], key: str, value: Any) -> None:
    """A key may have dots, as on the command line, even beside `algo: ppo`."""
    name, _, rest = key.partition(".")
    if rest:
        value = _nested({rest: value})
    elif isinstance(value, dict) and name not in _OWN_KEYS:
        value = _nested(value)
    if values.get(name) is None:
        values[name] = value
    elif value is not None:
        values[name] = _merged(name, values[name], value)


def _merged(name: str, *both: Any) -> dict[str, Any]:
    first, second = (
        {NAMING_KEYS[name]: each} if name in NAMING_KEYS and isinstance(each, str) else each
        for each in both
    )
    if not (isinstance(first, dict) and isinstance(second, dict)):
        raise BadInput(f"it sets {name} twice, or both {name} and a key inside it. Keep one.")
    shared = {key: _merged(key, first[key], second[key]) for key in first.keys() & second.keys()}
    return first | second | shared


def _complete_schedules(section: Any) -> None:
    """Mappings merge, so a schedule would silently keep the `fraction` of the one it replaces."""
    if isinstance(section, dict):
        if section.keys() == {"start", "end"}:
            section["fraction"] = 1.0
        for value in section.values():
            _complete_schedules(value)
