"""The version of a stored config, and how an older one keeps its meaning.

`upgraded` is called where a stored config is loaded. A config that a person wrote gets nothing
from here.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from rltrain.config.nesting import leaves, merged
from rltrain.errors import BadInput

VERSION_KEY = "config_version"
VERSION = 6  # a config of version 1 does not name its version
SECTIONS = ("algo", "env", "network", "device", "eval", "log", "checkpoint")
_FIRST_KEYS = {"steps", "seed", "dir", "resume", "label", "init_from", "time_limit", "jobs"}


def _old_nesting(values: Mapping[str, Any]) -> str:
    """Version 1 replaced nested kwargs. Where that dropped none, it equals today's merging."""
    return "replace" if _dropped_kwargs(values) else "merge"


def _has_wide_seeds(values: Mapping[str, Any]) -> bool:
    """Up to version 3, `env.seed_bits=32` also marked a run that keeps its env of version 1."""
    return values["env"].get("seed_bits") == 32


# Each key that was added since version 1, with the value that behaves as rltrain did without it.
# That need not be today's default. The value may be a whole section, or a function of the config
# that has been given the keys above it.
ADDED_KEYS: dict[str, Any] = {
    "teacher": None,
    "data": None,
    "check_data": lambda values: not values.get("data"),
    "algo.actor_wait": 0,
    "algo.overlap": False,
    "algo.anchor": False,
    "algo.anchoring": {"slack": 0.02, "rate": 1e-4},
    "algo.data_share": 0.5,
    "algo.sampler": None,
    "algo.prioritized": False,
    "algo.priorities": {"exponent": 0.3, "correction": {"start": 0.4, "end": 1.0, "fraction": 1.0}},
    "algo.hindsight": False,
    "algo.goals": {"strategy": "future", "share": 0.8},
    "algo.context_length": None,
    "algo.burn_in": 8,
    "algo.cost_limit": None,
    "algo.constraint": None,
    "algo.constraint.margin": 0.0,
    "algo.critic.quantiles": None,
    "algo.critic.dropped": 0,
    "algo.head": {
        "atoms": None,
        "support": 10.0,
        "quantiles": None,
        "duelling": False,
        "noise": 0.0,
    },
    "algo.entropy_share": 0.5,
    "algo.pink_noise": False,
    "algo.adaptive_kl": None,
    "algo.value_clip": None,
    "algo.symmetry": None,
    "algo.advantage_floor": 0.0,
    "algo.augment": False,
    "algo.curiosity": False,
    "env.nested_kwargs": _old_nesting,
    "env.frame_padding": "reset",
    "env.action_scale": None,
    "env.isolate": False,
    "env.restarts": 0,
    "env.stagger": False,
    "env.schedule": {},
    "env.workdir": None,
    "env.seed_bits": 32,
    "env.adapt_same_step": lambda values: not _has_wide_seeds(values),
    "env.force_trial": _has_wide_seeds,
    "env.running_normalizers": "allow",
    "env.central_critic": "auto",
    "env.opponent": None,
    "env.learners": [],
    "env.teams": [],
    "env.pool": {"size": 10, "every": 20_000, "latest": 0.5},
    "env.max_items": 64,
    "env.sets": {},
    "env.action_of": None,
    "network.cnn_layers": None,
    "network.item_features": 32,
    "network.item_layers": None,
    "eval.metric": "return",
    "eval.better": None,
    "log.to": [],
    "log.project": None,
    "log.tags": [],
}


def stored_version(values: Mapping[str, Any]) -> int | None:
    """The version of a config that a run has stored, or None for one that a person wrote."""
    if VERSION_KEY not in values:
        return 1 if values.keys() >= {*_FIRST_KEYS, *SECTIONS, "preset"} else None
    version = values[VERSION_KEY]
    if type(version) is not int or version < 1:
        raise BadInput(f"{VERSION_KEY}={version} is not a version. It is set by rltrain itself.")
    if version > VERSION:
        raise BadInput(
            f"The config has {VERSION_KEY} {version}, but this rltrain reads up to {VERSION}. "
            "Upgrade rltrain."
        )
    return version


def is_stored(values: Mapping[str, Any]) -> bool:
    """Whether a whole config goes back to a stored one, and not only to YAML files and words."""
    return VERSION_KEY in values and bool(stored_version(values))


def upgraded(values: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config in today's version. It gains other algorithms' keys too: see `trimmed`."""
    return _filled(values, ADDED_KEYS) | {VERSION_KEY: VERSION}


def upgraded_if_old(values: dict[str, Any]) -> dict[str, Any]:
    """The values of a config file, which a person or a run of any version may have written."""
    return upgraded(values) if (stored_version(values) or VERSION) < VERSION else values


def upgraded_section(name: str, section: Mapping[str, Any]) -> dict[str, Any]:
    """The `env` or `network` section that a policy file has stored, in today's version."""
    return _filled({name: section}, [key for key in ADDED_KEYS if key.startswith(f"{name}.")])[name]


def trimmed(values: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """`values` without a version, and without the keys that `upgraded` gave it in vain.

    Those are other algorithms' keys. Only the algorithm's class tells which ones are `known`, and
    loading a config does not import that.
    """
    result = copy.deepcopy(dict(values))
    if is_stored(values):
        for key, section, name in _places(result, ADDED_KEYS.keys() - set(known)):
            if section.get(name) == _old_value(key, values):
                section.pop(name, None)
    result.pop(VERSION_KEY, None)
    return result


def for_lost_config(values: Mapping[str, Any], is_chosen: Callable[..., bool]) -> dict[str, Any]:
    """A command's `values`, for a run that has checkpoints but no config.

    Checkpoints have held a copy since version 2. So this run is of version 1, and each added key
    gets its old value, unless `is_chosen(*path)` says that the user has set it.
    """
    result = copy.deepcopy(dict(values))
    for key, section, name in _places(result, ADDED_KEYS):
        if name in section and not is_chosen(*key.split(".")):
            section[name] = _old_value(key, result)
    return result


def notices_of_old_rules(values: Mapping[str, Any]) -> list[str]:
    """Say where a config keeps an old behaviour that gives a wrong result."""
    lost = _dropped_kwargs(values) if values["env"]["nested_kwargs"] == "replace" else []
    notice = (
        f"env.tasks or eval.env drops {', '.join(lost)} from the kwargs, and so makes another "
        "env. That is env.nested_kwargs=replace, which a run from rltrain 0.1.0 keeps. "
        "A new run merges them."
    )
    return [notice] if lost else []


def _dropped_kwargs(values: Mapping[str, Any]) -> list[str]:
    """The nested `env.kwargs` that a task or `eval.env` would lose if it replaced mappings."""

    def kwargs(section: Any) -> Mapping[str, Any]:
        return _mapping(_mapping(section).get("kwargs"))

    def tasks(section: Mapping[str, Any]) -> list[Any]:
        return section["tasks"] if isinstance(section.get("tasks"), list) else []

    env, held_out = _mapping(values.get("env")), _mapping(_mapping(values.get("eval")).get("env"))
    pairs = [(env, held_out), *((task, held_out) for task in tasks(env))]
    pairs += [(base, task) for base in (env, held_out) for task in (*tasks(env), *tasks(held_out))]
    dropped: list[str] = []
    for base, over in (map(kwargs, pair) for pair in pairs):
        kept = dict(leaves({**base, **over}))
        dropped += [key for key, _ in leaves(merged(base, over)) if key not in kept]
    return list(dict.fromkeys(dropped))


def _filled(values: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    result = copy.deepcopy(dict(values))
    for key, section, name in _places(result, keys):
        if name not in section:
            section[name] = _old_value(key, result)
    return result


def _old_value(key: str, values: Mapping[str, Any]) -> Any:
    value = ADDED_KEYS[key]
    return value(values) if callable(value) else copy.deepcopy(value)


def _places(values: object, keys: Iterable[str]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each key whose section the config has, with that section and the key's name there."""
    for key in keys:
        *parents, name = key.split(".")
        section: Any = values
        for parent in parents:
            section = _mapping(section).get(parent)
        if isinstance(section, dict):
            yield key, section, name


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
