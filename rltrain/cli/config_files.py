"""The user's own config file, such as a run's `config.yaml`."""

import io
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rltrain.cli.overrides import GROUPS, choice_name
from rltrain.errors import BadInput

_NAMING_KEY = {"algo": "name", "env": "id"}  # in a mapping, these make the group's choice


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
    return {str(key): value for key, value in loaded.items()}


def as_hydra_config(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the names in a file (`algo: ppo`) into group choices, which the command line beats."""
    config, choices = dict(values), {}
    if "defaults" in config:
        raise BadInput("A config file has no defaults list. Name groups directly: `algo: ppo`.")
    for group in GROUPS:
        section = config.get(group)
        if isinstance(section, dict):
            config[group] = dict(section)
            if _NAMING_KEY.get(group) in section:
                choices[group] = config[group].pop(_NAMING_KEY[group])
        elif section is not None or (group == "preset" and group in config):
            choices[group] = config.pop(group) or "none"
    for name in (*GROUPS, "eval", "log", "checkpoint"):
        if config.get(name, {}) is None:  # an empty section
            del config[name]
    defaults = [{f"override /{g}": choice_name(g, str(choice))} for g, choice in choices.items()]
    return {"defaults": ["_self_", *defaults], **config}
