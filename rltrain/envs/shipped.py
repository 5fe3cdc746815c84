"""The envs that rltrain registers: Gymnasium's, behind a small wrapper."""

import os
import sys
from ctypes.util import find_library
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from rltrain.errors import BadInput
from rltrain.system.console import has_display


def choose_headless_opengl() -> bool:
    """Tell MuJoCo how to render where there is no display. False if it cannot."""
    if "MUJOCO_GL" not in os.environ and not has_display():
        backends = {"egl": "EGL", "osmesa": "OSMesa"}
        usable = (backend for backend, library in backends.items() if find_library(library))
        os.environ["MUJOCO_GL"] = next(usable, "disable")
    return os.environ.get("MUJOCO_GL") != "disable"


def print_mujoco_warnings() -> None:
    """If MuJoCo is loaded and nobody else handles its warnings, send them to standard error."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda text: print(f"MuJoCo: {text}", file=sys.stderr))


class KeepEntries(gym.ObservationWrapper):
    """Shows only some entries of a vector observation."""

    def __init__(self, env: gym.Env, entries: list[int]) -> None:
        super().__init__(env)
        space, self._entries = env.observation_space, np.array(entries)
        assert isinstance(space, gym.spaces.Box)
        self.observation_space = gym.spaces.Box(space.low[entries], space.high[entries])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._entries]


class SpeedLimit(gym.Wrapper):
    """A step costs 1 if its forward speed is over the limit."""

    def __init__(self, env: gym.Env, speed_limit: float) -> None:
        super().__init__(env)
        self._speed_limit = speed_limit

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        info = result[-1]
        info["cost"] = float(info["x_velocity"] > self._speed_limit)
        return result


def without_velocities(base: str, entries: list[int], **kwargs: Any) -> gym.Env:
    return KeepEntries(_bare(base, kwargs), entries)


def with_speed_limit(base: str, speed_limit: float, **kwargs: Any) -> gym.Env:
    return SpeedLimit(_bare(base, kwargs), speed_limit)


def register() -> None:
    """The speed limits are those of Safety-Gymnasium's velocity tasks."""
    shipped: dict[str, tuple[Any, dict[str, Any]]] = {
        "CartPoleNoVel-v1": (without_velocities, {"base": "CartPole-v1", "entries": [0, 2]}),
        "PendulumNoVel-v1": (without_velocities, {"base": "Pendulum-v1", "entries": [0, 1]}),
    }
    for name, limit in {"Hopper": 0.7402, "HalfCheetah": 3.2096, "Walker2d": 2.3415}.items():
        shipped[f"{name}Velocity"] = with_speed_limit, {"base": f"{name}-v5", "speed_limit": limit}
    for name, (factory, kwargs) in shipped.items():
        if name not in gym.registry:
            steps = gym.spec(kwargs["base"]).max_episode_steps
            gym.register(name, factory, max_episode_steps=steps, kwargs=kwargs)


def _bare(base: str, kwargs: dict[str, Any]) -> gym.Env:
    if base not in gym.registry:  # `module:Id` would import what a policy file names
        raise BadInput(f"env.kwargs.base={base} is not a registered env. Leave it out.")
    if isinstance(entry_point := gym.spec(base).entry_point, str):
        load_env_creator(entry_point)  # which imports MuJoCo, if the env needs it
    print_mujoco_warnings()
    return gym.make(base, max_episode_steps=-1, disable_env_checker=True, **kwargs).unwrapped
