"""The user's own config file, such as a run's `config.yaml`."""

import io
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rltrain.cli.overrides import GROUPS, NAMING_KEYS, choice_name
from rltrain.errors import BadInput


def read_file(path: Path) -> dict[str, Any]:
    try:
        # From bytes, so that YAML itself finds the encoding from a BOM.
        loaded = OmegaConf.to_container(OmegaConf.load(io.BytesIO(path.read_bytes())))
    except FileNotFoundError:
        raise BadInput(f"The config file {path} does not exist. Check the path.") from None
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        reason = str(error).replace('in "<file>", ', "at ")
        raise BadInput(f"Cannot read the config file {path}: {reason}") from None
    if not isinstance(loaded, dict):
        raise BadInput(f"{path} should hold keys and values, such as `env: CartPole-v1`.")
    values: dict[str, Any] = {}
    for key, value in loaded.items():
        _put(values, str(key), value)
    _complete_schedules(values.get("algo"))
    return values


def _put(values: dict[str, Any], key: str, value: Any) -> None:
    """A key may have dots, as on the command line, even beside `algo: ppo`."""
    name, _, rest = key.partition(".")
    if rest:
        inner: dict[str, Any] = {}
        _put(inner, rest, value)
        value = inner
    if name not in values:
        values[name] = value
        return
    sections = [
        {NAMING_KEYS[name]: each} if name in NAMING_KEYS and isinstance(each, str) else each
        for each in (values[name], value)
    ]
    if not all(isinstance(section, dict) for section in sections):
        raise BadInput(f"The config file sets both {name} and a key inside it. Keep one of them.")
    values[name] = sections[0]
    for inner_key, inner_value in sections[1].items():
        _put(values[name], inner_key, inner_value)


def _complete_schedules(section: Any) -> None:
    """Mappings merge, so a schedule would silently keep the `fraction` of the one it replaces."""
    if isinstance(section, dict):
        if section.keys() == {"start", "end"}:
            section["fraction"] = 1.0
        for value in section.values():
            _complete_schedules(value)


def as_hydra_config(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the names in a file (`algo: ppo`) into group choices, which the command line beats."""
    config, choices = dict(values), {}
    if "defaults" in config:
        raise BadInput("A config file has no defaults list. Name groups directly: `algo: ppo`.")
    for group in GROUPS:
        section = config.get(group)
        if isinstance(section, dict):
            config[group] = dict(section)
            if NAMING_KEYS.get(group) in section:
                choices[group] = config[group].pop(NAMING_KEYS[group])
        elif section is not None or (group == "preset" and group in config):
            choices[group] = config.pop(group) or "none"
    for name in (*GROUPS, "eval", "log", "checkpoint"):
        if config.get(name, {}) is None:  # an empty section
            del config[name]
    defaults = [{f"override /{g}": choice_name(g, str(choice))} for g, choice in choices.items()]
    return {"defaults": ["_self_", *defaults], **config}
