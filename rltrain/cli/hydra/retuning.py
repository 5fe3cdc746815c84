"""Shipped presets get retuned. A run from before goes on with the values that it started with."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from rltrain.cli.hydra.overrides import GROUPS
from rltrain.config.nesting import is_under

# For each preset, the keys that have changed, with their earlier and their present values.
RETUNED: dict[str, dict[str, tuple[Any, Any]]] = {
    "ppo/CartPole-v1": {"eval.env.num_envs": (20, 50)},
    "ppo/MountainCar-v0": {
        "algo.rollout_steps": (16, 64),
        "algo.lr.start": (5e-4, 1e-3),
        "algo.entropy_weight": (0.0, {"start": 0.1, "end": 0.0, "fraction": 0.8}),
    },
    "ppo/Pendulum-v1": {"algo.squash": (False, True)},
    "td3/LunarLanderContinuous-v3": {
        "steps": (200_000, 150_000),
        "algo.normalize_reward": ("auto", True),
        "algo.reward_clip": (None, 0.3),
        "algo.reward_scale": (1.0, 10.0),
        "algo.noise.std": (0.5, 1.2),
        "algo.noise.ou_pull": (0.1, 0.04),
    },
    "td3/MountainCarContinuous-v0": {
        "steps": (100_000, 60_000),
        "algo.noise.std": (0.9, 1.0),
        "algo.noise.ou_pull": (0.0015, 0.03),
    },
}
RETUNED |= {name.replace("td3/", "ddpg/"): keys for name, keys in RETUNED.items()}  # DDPG borrows


def as_it_started(
    values: dict[str, Any], started_with: Mapping[str, Any], typed_keys: Collection[str]
) -> dict[str, Any]:
    """`values` without the retunings that came after `started_with`, unless they were typed."""
    values, typed = copy.deepcopy(values), set(typed_keys) - set(GROUPS)
    for key, (earlier, present) in RETUNED.get(values["preset"], {}).items():
        *path, name = key.split(".")
        then, now = _section(started_with, path), _section(values, path)
        retuned = name in then and (then[name], now.get(name)) == (earlier, present)
        if retuned and not is_under(key, *typed):
            now[name] = earlier
    return values


def _section(values: Any, path: list[str]) -> dict[str, Any]:
    for name in path:
        values = values.get(name) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}
