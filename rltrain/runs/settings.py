"""The part of a run's config that decides what it learns and how that is scored."""

import json
import re
from collections.abc import Mapping
from typing import Any

# Every other key counts, so that a new one splits unlike runs instead of pooling them.
_INCIDENTAL = re.compile(
    r"""
    (config_version|seed|dir|resume|label|time_limit|jobs|log|checkpoint
    |preset  # the values that it set are in the config
    |device\.(training|inference|threads|compile)
    |eval\.(every|episodes|final_episodes|video\w*|env\.num_envs)
    |(eval\.)?env\.(workers|workdir|timeout|restarts|replay_\w+|log_keys)
    |(eval\.)?env\.(isolate|force_trial|seed_bits|adapt_same_step|running_normalizers)
    )(\..*)?
    """,
    re.VERBOSE,
)


def learning_settings(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted key. A schedule is one value, like the number that it stands in for."""
    settings: dict[str, Any] = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if _INCIDENTAL.fullmatch(key):
            continue
        if isinstance(value, Mapping) and not {"start", "end"} <= value.keys():
            settings |= learning_settings(value, f"{key}.")
        else:
            settings[key] = value
    return settings


def spelled(value: Any) -> str:
    """A value as the command line takes it. Equal values, such as 1 and 1.0, are spelled alike."""
    if isinstance(value, Mapping):
        pairs = sorted(f"{name}:{spelled(item)}" for name, item in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return str(value)
