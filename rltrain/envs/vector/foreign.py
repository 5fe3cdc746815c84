"""Adapters that give other libraries' vector envs the form of a batched env."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rltrain.envs.layers import Relay, comes_from, layers_of
from rltrain.envs.vector.columns import copied, mapped, with_rows
from rltrain.errors import BadInput

_MASKS = "action_masks"


def adapted(env: Any, seeded: Callable[[int], Any] | None) -> Any:
    """`env`, behind an adapter if it needs one. `seeded` makes it again with a seed."""
    inner = list(layers_of(env))[-1]
    is_like_sb3 = hasattr(env, "env_method") and not hasattr(env, "single_observation_space")
    if comes_from(env, "stable_baselines3") or is_like_sb3:
        return StableBaselinesVector(env)
    if comes_from(inner, "envpool"):
        return EnvPool(env, seeded)
    if isinstance(inner, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        return GymnasiumVector(env)
    return GymnasiumVector(env) if autoreset_mode(env) == AutoresetMode.DISABLED else env


def autoreset_mode(env: Any) -> AutoresetMode | None:
    """The mode that a vector env declares, if any."""
    # ale-py's instances share their metadata, so the attribute goes first.
    declared = getattr(env, "__dict__", {}).get("autoreset_mode")
    name = str(declared or getattr(env, "metadata", {}).get("autoreset_mode", "")).lower()
    return next((mode for mode in AutoresetMode if mode.value[:4].lower() in name), None)


class GymnasiumVector(Relay):
    """Resets each ended episode at once where it can, so that no step is spent on a reset."""

    def __init__(self, env: Any) -> None:
        self.env, self._inner, mode = env, list(layers_of(env))[-1], autoreset_mode(env)
        # Without shared memory, Gymnasium's reset() leaves an autoreset pending.
        self.leaves_autoreset = not getattr(self._inner, "shared_memory", True)
        # A wrapper counts on the step that resets.
        is_bare = env is self._inner and not self.leaves_autoreset
        self._resets = mode == AutoresetMode.DISABLED or (
            mode == AutoresetMode.NEXT_STEP and is_bare
        )
        mode = AutoresetMode.SAME_STEP if self._resets else mode
        self.metadata: dict[str, Any] = {**getattr(env, "metadata", {}), "autoreset_mode": mode}
        self.metadata["reset_mask"] = self._resets or is_bare
        self.copies_final_obs = self._resets
        self._heeds_the_mask = comes_from(self._inner, "gymnasium") and hasattr(self._inner, "call")
        call = getattr(self._inner, "call", None)
        if call and not hasattr(env, _MASKS) and all(call("has_wrapper_attr", _MASKS)):
            self.action_masks = lambda: np.stack(call(_MASKS))

    def step(self, actions: Any) -> Any:
        _, _, terminated, truncated, _ = result = self.env.step(actions)
        if self._resets and (ended := (terminated != 0) | (truncated != 0)).any():
            # The reset may overwrite any of them.
            final, reward, terminated, truncated, info = copied(result)
            obs, first = self.env.reset(seed=None, options={"reset_mask": ended})
            if not self._heeds_the_mask and not ended.all():
                _require_unchanged(final, obs, ~ended)
                self._heeds_the_mask = True
            last = {"final_obs": final, "final_info": info}
            return obs, reward, terminated, truncated, _with_rows_of(first, info, ended) | last
        return result


def _require_unchanged(before: Any, after: Any, rows: Any) -> None:
    def compare(old: Any, new: Any) -> None:
        if ((old[rows] != new[rows]) & (old[rows] == old[rows])).any():  # NaN has its own message
            raise BadInput(
                "The vector env's reset(options={'reset_mask': rows}) has changed the observations "
                "of other envs. Reset only those rows, and return the others as they were."
            )

    mapped(compare, before, after)


def _with_rows_of(new: Mapping[str, Any], info: Mapping[str, Any], rows: Any) -> Any:
    """`info`, in which `rows` are from `new`. That is where a new episode's mask is."""
    result = {**new, **info}
    for key in new.keys() & info.keys() - {"log"}:  # that is of the step
        if isinstance(new[key], Mapping) and isinstance(info[key], Mapping):
            result[key] = _with_rows_of(new[key], info[key], rows)
        elif type(new[key]) is type(rows) and new[key].shape[:1] == rows.shape:
            is_alike = new[key].shape == np.shape(info[key])
            result[key] = with_rows(new[key], info[key], rows) if is_alike else info[key]
    return result


class EnvPool(Relay):
    """A pool takes its seed only when it is made, so each seeded reset makes it again."""

    def __init__(self, env: Any, seeded: Callable[[int], Any] | None) -> None:
        self.env, self._seeded = env, seeded
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.ignores_seeds = seeded is None

    def reset(self, seed: int) -> Any:
        if self._seeded:
            self.env.close()
            self.env = self._seeded(seed)
        return self.env.reset()


class StableBaselinesVector(Relay):
    """A `VecEnv`, which has one flag for both kinds of end and a dict of info for each env."""

    def __init__(self, env: Any) -> None:
        self.env, self._inner = env, list(layers_of(env))[-1]
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        if hasattr(env, "has_attr") and env.has_attr(_MASKS):
            self.action_masks = lambda: np.stack(env.env_method(_MASKS))

    def reset(self, seed: int) -> Any:
        self.env.seed(seed)
        return self.env.reset(), _Columns(self._inner.reset_infos)

    def step(self, actions: Any) -> Any:
        if isinstance(self.single_action_space, gym.spaces.Dict | gym.spaces.Tuple):
            batch = gym.vector.utils.batch_space(self.single_action_space, self.env.num_envs)
            actions = list(gym.vector.utils.iterate(batch, actions))
        obs, reward, done, infos = self.env.step(actions)
        done = np.asarray(done, bool)
        if not done.any():
            return obs, reward, done, done, _Columns(infos)
        cut = done & [info.get("TimeLimit.truncated", False) for info in infos]
        now = [self._inner.reset_infos[env] if done[env] else own for env, own in enumerate(infos)]
        last: dict[str, Any] = {"final_info": list(infos)}
        if all("terminal_observation" in infos[env] for env in np.flatnonzero(done)):
            last["final_obs"] = [info.get("terminal_observation") for info in infos]
        return obs, reward, done & ~cut, cut, _Columns(now, last)


class _Columns(Mapping[str, Any]):
    """A dict for each env, seen as a list for each key. An env that lacks a key has 0 there."""

    def __init__(self, infos: Any, whole: Mapping[str, Any] | None = None) -> None:
        self._infos, self._whole = list(infos), whole or {}

    def __getitem__(self, key: str) -> Any:
        if key in self._whole:
            return self._whole[key]
        if not any(key in info for info in self._infos):
            raise KeyError(key)
        return [info.get(key, 0) for info in self._infos]

    def __iter__(self) -> Any:
        return iter(dict.fromkeys(key for info in (*self._infos, self._whole) for key in info))

    def __len__(self) -> int:
        return sum(1 for _ in self)
