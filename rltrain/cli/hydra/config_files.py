"""The user's own config file, such as a run's `config.yaml`."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rltrain.cli.hydra.overrides import GROUPS, NAMING_KEYS, choice_name
from rltrain.errors import BadInput

MOST_BYTES = 256 * 1024
MOST_VALUES = 20_000  # with each alias counted as what it stands for
MOST_LEVELS = 20

_SECTIONS = (*GROUPS, "eval", "log", "checkpoint", "hydra")
_HYDRA_GROUPS = ("hydra/launcher", "hydra/sweeper", "hydra/sweeper/sampler")
_OWN_KEYS = ("kwargs", "params")  # in these mappings, a dot is part of a key's name


@dataclass(frozen=True)
class ConfigFile:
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
        first_sentence = complaint.partition(". ")[0]
        for word in re.findall(r"\w[\w./]*\w", first_sentence):
            key = re.sub(r"\.\d+(\..*)?$", "", word)  # a position in a list
            if key in typed_keys:
                break
            if key in self.lines:
                return f"{self.path}, line {self.lines[key]}: {complaint}"
        return complaint


def read_file(path: Path) -> ConfigFile:
    try:
        with path.open("rb") as file:
            # As bytes, so that YAML itself finds the encoding from a BOM.
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise BadInput(f"it is over the limit of {MOST_BYTES // 1024} KB. Check the path.")
        _refuse_runaway(data)
        root = yaml.compose(data, yaml.SafeLoader)
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise BadInput("it should hold keys and values, such as `env: CartPole-v1`.")
        loaded: Any = OmegaConf.to_container(OmegaConf.load(io.BytesIO(data)))
        values = _nested(loaded)
    except FileNotFoundError:
        raise BadInput(f"The config file {path} does not exist. Check the path.") from None
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise BadInput(f"Cannot read the config file {path}: {_reason(error)}") from None
    _complete_schedules(values.get("algo"))
    lines = dict(_lines_of_keys(root)) if root else {}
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
    for name in _SECTIONS:
        if config.get(name, {}) is None:  # an empty section
            del config[name]
    for name, inner in (("env", "kwargs"), ("eval", "env")):
        if isinstance(config.get(name), dict) and config[name].get(inner, {}) is None:
            config[name] = {key: value for key, value in config[name].items() if key != inner}
    defaults = [{f"override /{g}": choice_name(g, str(choice))} for g, choice in choices.items()]
    return {"defaults": ["_self_", *defaults], **config}


def _reason(error: Exception) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        return f"byte {error.position} is not text in UTF-8 or UTF-16. Save it as UTF-8."
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        opened = (
            f"{error.context} (line {error.context_mark.line + 1}), " if error.context_mark else ""
        )
        fix = " Indent with spaces." if r"'\t'" in str(error.problem) else ""
        return f"line {error.problem_mark.line + 1}: {opened}{error.problem}.{fix}"
    return re.sub(r"\n\s*object_type.*", "", getattr(error, "strerror", None) or str(error))


def _refuse_runaway(data: bytes) -> None:
    """Count from the parser's events, because a few aliases can stand for billions of values."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, yaml.SafeLoader):
        assert event.start_mark
        line = f"line {event.start_mark.line + 1}"
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise BadInput(f"{line}: the alias *{event.anchor} stands inside itself.")
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_before = opened.pop()
            sizes[anchor] = count - count_before
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, count))
            count += 1
        if len(opened) > MOST_LEVELS:
            raise BadInput(f"{line}: it nests deeper than the limit of {MOST_LEVELS} levels.")
        if count > MOST_VALUES:
            raise BadInput(
                f"{line}: it is over the limit of {MOST_VALUES:,} values, with aliases expanded. "
                "Let the env load large data from a file of its own."
            )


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
