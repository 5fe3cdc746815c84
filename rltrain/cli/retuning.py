"""Shipped presets get retuned. A run from before goes on with the values that it started with."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from rltrain.cli.overrides import GROUPS
from rltrain.config import is_under, leaves

# For each preset, the keys that have changed, with their earlier and their present values.
RETUNED: dict[str, dict[str, tuple[Any, Any]]] = {
    "ppo/CartPole-v1": {"eval.env.num_envs": (20, 50)},
    "ppo/Pendulum-v1": {"algo.squash": (False, True)},
    "td3/LunarLanderContinuous-v3": {
        "steps": (200_000, 120_000),
        "eval.every": (50_000, 30_000),
        "algo.normalize_reward": ("auto", True),
        "algo.reward_clip": (None, 0.3),
        "algo.reward_scale": (1.0, 10.0),
    },
}
RETUNED["ddpg/LunarLanderContinuous-v3"] = RETUNED["td3/LunarLanderContinuous-v3"]


def as_it_started(
    values: dict[str, Any], started_with: Mapping[str, Any], typed_keys: Collection[str]
) -> dict[str, Any]:
    """`values` without the retunings that came after `started_with`, unless they were typed."""
    values, now, then = copy.deepcopy(values), dict(leaves(values)), dict(leaves(started_with))
    for key, (earlier, present) in RETUNED.get(values["preset"], {}).items():
        retuned = key in then and (then[key], now.get(key)) == (earlier, present)
        if retuned and not is_under(key, *set(typed_keys) - set(GROUPS)):
            *sections, name = key.split(".")
            section = values
            for word in sections:
                section = section[word]
            section[name] = earlier
    return values
