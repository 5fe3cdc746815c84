"""Adapters that make a batched env of each simulator. `interface.py` says what they offer.

Env workers import this file, so it imports an adapter only when that is needed.
"""

import importlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from rltrain.envs.layers import comes_from

# By the module in `env=MODULE:TASK`: the adapter's file, and the function there that makes a task.
_MAKERS = {
    "mjlab": ("mjlab", "make"),
    "mujoco_playground": ("playground", "make"),
    "brax": ("playground", "make_brax"),
    "gymnax": ("gymnax", "make"),
    "mani_skill": ("mani_skill", "make"),
    "isaaclab_tasks": ("isaac_lab", "make"),
}
# The same for an env that a user's factory has made, by the package of a class that it inherits.
_ADAPTERS = {
    "mjlab": "mjlab",
    "isaaclab": "isaac_lab",
    "mani_skill": "mani_skill",
    "mujoco_playground": "playground",
    "brax": "playground",
    "gymnax": "gymnax",
}
# Tasks whose presets are not those of the whole simulator, by a pattern in their names.
_KINDS = {
    "mjlab-cartpole": "Cartpole",
    "isaaclab_tasks-cartpole": "Cartpole",
    "gymnax-minatar": "MinAtar",
    "mujoco_playground-robots": "Joystick|Gait|Getup|Go1|Aloha|Panda|Cube",
}


def family_of(env_id: str) -> str | None:
    """The simulator's module, if the id names one."""
    module = env_id.rpartition(":")[0]
    return module if module in _MAKERS else None


def preset_names(env_id: str, on_a_gpu: Callable[[], bool]) -> list[str]:
    """The presets that suit a simulator's task, best first."""
    if not (family := family_of(env_id)):
        return []
    kinds = [kind for kind, pattern in _KINDS.items() if re.search(pattern, env_id)]
    names = [*(kind for kind in kinds if kind.startswith(f"{family}-")), family]
    sizes = ("-gpu", "") if on_a_gpu() else ("",)
    return [name + size for name in names for size in sizes]


def factory_of(env_id: str) -> Callable[..., Any]:
    """It takes `num_envs`, `device`, `seed`, and the keys of the simulator's own config."""
    module, _, task = env_id.rpartition(":")
    file, name = _MAKERS[module]
    return partial(getattr(importlib.import_module(f"{__name__}.{file}"), name), task)


def adapted(env: Any, num_envs: int, device: str) -> Any:
    """`env`, behind an adapter if it is a simulator's own object."""
    inner = env[0] if isinstance(env, tuple) else getattr(env, "unwrapped", env)
    files = [file for package, file in _ADAPTERS.items() if comes_from(inner, package)]
    is_like_rsl_rl = hasattr(env, "num_actions") and hasattr(env, "get_observations")
    if is_like_rsl_rl and not hasattr(env, "single_action_space"):
        files = ["rsl_rl"]
    if not files:
        return env
    return importlib.import_module(f"{__name__}.{files[0]}").adapt(env, num_envs, device)
