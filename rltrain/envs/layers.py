"""Looks inside the wrappers of a single or a vector env."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym

# Code whose episodes are known to follow from their seed and actions alone.
_STOCK = ("gymnasium.envs.", "gymnasium.wrappers.common", "ale_py.", "rltrain.envs.")


class Relay:
    """One of our own layers around `env`. What it does not define is the env's."""

    env: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


def layers_of(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the env itself."""
    while True:
        yield env
        if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper | Relay):
            env = env.env
        elif "venv" in getattr(env, "__dict__", ()):  # as Stable-Baselines3 names it
            env = env.venv
        elif comes_from(env, "pettingzoo") and (names := vars(env).keys() & {"env", "aec_env"}):
            env = vars(env)[min(names)]
        else:
            return


def module_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__module__", None) or ""


def accepts(function: Callable[..., Any], name: str) -> bool:
    """Whether it takes that keyword argument, by name or through `**kwargs`."""
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters)


def is_stock(module: str) -> bool:
    """Whether the module holds Gymnasium's envs, ale-py's or ours, as opposed to a user's."""
    return module.startswith(_STOCK)


def comes_from(env: Any, package: str) -> bool:
    """Whether the env's class, or one that it inherits from, is from that package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(env).__mro__)
