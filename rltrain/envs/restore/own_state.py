"""The state of an env that offers `state_dict` and `load_state_dict`."""

import copy
from typing import Any

import gymnasium as gym

from rltrain.envs.agents.adapter import MultiAgentAdapter
from rltrain.envs.layers import layers_of
from rltrain.envs.logged import InfoLog, LoggedInfo
from rltrain.envs.vector.interface import CannotRestore


def is_offered(env: Any) -> bool:
    """Whether this layer of an env can save and load its own state."""
    return hasattr(env, "state_dict") and hasattr(env, "load_state_dict")


def read(env: gym.Env) -> dict[str, Any] | None:
    """With the env's generator and time limits, which it should not have to think of."""
    layers = list(layers_of(env))
    if not any(map(is_offered, layers)):
        return None
    try:
        states = [layer.state_dict() for layer in layers if is_offered(layer)]
    except Exception as error:
        raise CannotRestore(f"the env's state_dict() raised {error!r}") from error
    ages = [limit._elapsed_steps for limit in _time_limits(env)]
    generator, whole = env.np_random.bit_generator.state, is_offered(layers[-1])
    ours: dict[str, Any] = {"ages": ages, "totals": [log.totals for log in _logs(env)]}
    if table := _table(env):
        ours["agents"] = table.log.state_dict()
    return {"layers": states, "generator": generator, "whole": whole, **ours}


def load(env: gym.Env, state: dict[str, Any]) -> None:
    """Load what `read` gave."""
    try:
        for layer, own in zip(filter(is_offered, layers_of(env)), state["layers"], strict=True):
            layer.load_state_dict(own)
        for limit, age in zip(_time_limits(env), state["ages"], strict=True):
            limit._elapsed_steps = age
        for log, totals in zip(_logs(env), state.get("totals", []), strict=False):
            log.totals = copy.deepcopy(totals)
        if table := _table(env):
            table.load_log(state.get("agents", {}))
        env.np_random.bit_generator.state = state["generator"]
    except Exception as error:
        raise CannotRestore(f"the env's load_state_dict() raised {error!r}") from error


def _logs(env: gym.Env) -> list[InfoLog]:
    return [layer.log for layer in layers_of(env) if isinstance(layer, LoggedInfo)]


def _table(env: gym.Env) -> MultiAgentAdapter | None:
    return next((layer for layer in layers_of(env) if isinstance(layer, MultiAgentAdapter)), None)


def _time_limits(env: gym.Env) -> list[Any]:
    return [layer for layer in layers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)]
