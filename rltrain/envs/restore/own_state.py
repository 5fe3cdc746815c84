"""The state of an env that offers `state_dict` and `load_state_dict`."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from rltrain.envs.agents.adapter import MultiAgentAdapter
from rltrain.envs.layers import layers_of
from rltrain.envs.logged import LoggedInfo
from rltrain.envs.vector.interface import CannotRestore


def is_offered(env: Any) -> bool:
    """Whether this layer of an env can save and load its own state."""
    return hasattr(env, "state_dict") and hasattr(env, "load_state_dict")


@contextmanager
def calling(method: str) -> Iterator[None]:
    """Turn any error in that method of the env into `CannotRestore`."""
    try:
        yield
    except Exception as error:
        raise CannotRestore(f"the env's {method}() raised {error!r}") from error


def read(env: gym.Env) -> dict[str, Any] | None:
    """With the env's generator and time limits, which it should not have to think of."""
    layers = list(layers_of(env))
    if not any(map(is_offered, layers)):
        return None
    with calling("state_dict"):
        states = [layer.state_dict() for layer in layers if is_offered(layer)]
    state = {
        "layers": states,
        "generator": env.np_random.bit_generator.state,
        "whole": is_offered(layers[-1]),
        "ages": [limit._elapsed_steps for limit in _layers(env, TimeLimit)],
        "totals": [layer.log.totals for layer in _layers(env, LoggedInfo)],
    }
    for adapter in _layers(env, MultiAgentAdapter):
        state["agents"] = adapter.log.state_dict()
    return state


def load(env: gym.Env, state: dict[str, Any]) -> None:
    with calling("load_state_dict"):
        for layer, own in zip(filter(is_offered, layers_of(env)), state["layers"], strict=True):
            layer.load_state_dict(own)
        for limit, age in zip(_layers(env, TimeLimit), state["ages"], strict=True):
            limit._elapsed_steps = age
        for layer, totals in zip(_layers(env, LoggedInfo), state.get("totals", []), strict=False):
            layer.log.totals = copy.deepcopy(totals)
        for adapter in _layers(env, MultiAgentAdapter):
            adapter.load_log(state.get("agents", {}))
        env.np_random.bit_generator.state = state["generator"]


def _layers(env: gym.Env, kind: type) -> list[Any]:
    return [layer for layer in layers_of(env) if isinstance(layer, kind)]
