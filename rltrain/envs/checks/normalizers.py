"""Finds wrappers that normalise by running statistics, which no score can be trusted with."""

from typing import Any

import gymnasium as gym

from rltrain.envs.layers import layers_of
from rltrain.envs.spec import EnvOptions
from rltrain.errors import BadInput, Notify

_OBSERVATIONS = (
    "{} normalises observations by statistics that the policy would not keep, so evaluation "
    "would start from empty ones. Remove it, and set algo.normalize_obs=true instead."
)
_REWARDS = (
    "{} normalises rewards by running statistics, so the returns would not be the env's own. "
    "Remove it, and set algo.normalize_reward=true instead."
)


def check_normalizers(env: Any, options: EnvOptions, notify: Notify) -> None:
    """Refuse such wrappers, or where the section allows them, say that the scores are wrong."""
    found = running_normalizers(env)
    if found and options.running_normalizers == "refuse":
        raise BadInput("\n".join(found))
    for sentence in found:
        notify(
            f"{sentence} This run keeps it (env.running_normalizers=allow), so its scores mislead."
        )


def running_normalizers(env: Any) -> list[str]:
    """A sentence for each such wrapper in a single or a vector env, with what to do instead.

    Gymnasium's, Stable-Baselines3's and their many copies are known by the names of their
    statistics. One whose statistics are frozen is a fixed scaling, and passes.
    """
    found = []
    for layer in layers_of(env):
        own, name = getattr(layer, "__dict__", {}), type(layer).__name__
        if not (own.get("_update_running_mean", True) and own.get("training", True)):
            continue
        names = {*own, *_usual_name_of_statistics(layer)}
        if names & {"obs_rms", "ob_rms"} and own.get("norm_obs", True):
            found.append(_OBSERVATIONS.format(name))
        if names & {"return_rms", "ret_rms"} and own.get("norm_reward", True):
            found.append(_REWARDS.format(name))
    return found + _inside(layer)


def _usual_name_of_statistics(layer: Any) -> list[str]:
    """What Gymnasium would call a `RunningMeanStd` or the like that a wrapper holds."""
    kinds = (type(value).__name__.lower() for value in getattr(layer, "__dict__", {}).values())
    if not any(kind.startswith(("runningmean", "runningstat", "welford")) for kind in kinds):
        return []
    if isinstance(layer, gym.ObservationWrapper):
        return ["obs_rms"]
    return ["return_rms"] if isinstance(layer, gym.RewardWrapper) else []


def _inside(vector: Any) -> list[str]:
    """Those around the single envs of a vector env."""
    if isinstance(vector, gym.vector.AsyncVectorEnv):

        def has(name: str) -> bool:
            return any(vector.call("has_wrapper_attr", name))
    elif type(vector).__name__ == "SubprocVecEnv":
        has = vector.has_attr
    else:
        singles = getattr(vector, "envs", None)
        is_list = isinstance(singles, list) and singles and isinstance(singles[0], gym.Env)
        return running_normalizers(vector.envs[0]) if is_list else []
    messages = {"obs_rms": _OBSERVATIONS, "return_rms": _REWARDS}
    return [text.format("A wrapper") for name, text in messages.items() if has(name)]
