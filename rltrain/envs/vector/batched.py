"""The user's own vector env, which may work on torch tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rltrain.envs.masks import MaskSource
from rltrain.envs.restore import own_state
from rltrain.envs.vector.interface import CannotRestore, Outcome
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.actions import describe_actions
from rltrain.spaces.describing import describe_observations
from rltrain.spaces.nesting import nested_batch
from rltrain.spaces.observations import MASK, Arrays, Part

Info = Mapping[str, Any]

_NEXT_STEP = (
    "The vector env resets on the next step. It has to reset in the same step in which an "
    "episode ends (Gymnasium's AutoresetMode.SAME_STEP), and give info['final_obs']."
)
NO_FINAL_OBS = (
    "The vector env truncated an episode without info['final_obs']. "
    "Put the observations from before the reset there: training bootstraps from them."
)


class BatchedEnvs:
    """A `VectorEnv`. If the env gives tensors, observations and actions stay tensors.

    Rewards and flags are read to the host at each step, for the episodes' scores.
    """

    def __init__(
        self,
        env: Any,
        count: int,
        cost_key: str,
        privileged: Sequence[str],
        action_mask: str | bool,
        notify: Callable[[str], None],
    ) -> None:
        for name in ("single_observation_space", "single_action_space"):
            if not hasattr(env, name):
                raise BadInput(f"The vector env has no {name}. Set it to one env's space.")
        self._env, self._cost_key, self.count = env, cost_key, count
        observations = describe_observations(env.single_observation_space, notify, privileged)
        self.action_space = env.single_action_space
        self.actions = describe_actions(self.action_space)
        mode = str(getattr(env, "metadata", {}).get("autoreset_mode", "")).lower()
        self.declares_same_step = "same" in mode
        if mode and not self.declares_same_step:
            raise BadInput(_NEXT_STEP)
        self.device: torch.device | None = None
        raw, info = self._reset(0)
        first = self._pick(next(iter(observations.parts.values())), raw)
        if isinstance(first, torch.Tensor):
            self.device = first.device
        self._masks = MaskSource(action_mask, env, observations, self.actions, lambda: info)
        self.observations = self._masks.observations
        self._obs: Arrays = {}

    def reset(self, seeds: Sequence[int]) -> Arrays:
        self._obs = self._observe(*self._reset(seeds[0]))
        return self._obs

    def step(self, actions: Any, only: Sequence[int] | None = None) -> Outcome:
        outcome, has_final_obs = self.step_unchecked(actions)
        if not has_final_obs and (outcome.truncated & ~outcome.terminated).any():
            raise RunFailure(NO_FINAL_OBS)
        return outcome

    def state_dict(self) -> dict[str, Any]:
        if not own_state.is_offered(self._env):
            raise CannotRestore("the vector env has no state_dict() and load_state_dict()")
        try:
            return {"env": self._env.state_dict(), "obs": self._obs}
        except Exception as error:
            raise CannotRestore(f"the env's state_dict() raised {error!r}") from error

    def restore(self, state: dict[str, Any]) -> Arrays:
        try:
            self._env.load_state_dict(state["env"])
        except Exception as error:
            raise CannotRestore(f"the env's load_state_dict() raised {error!r}") from error
        parts = self.observations.parts
        self._obs = {key: self._as_ours(state["obs"][key], parts[key].dtype) for key in parts}
        return self._obs

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _reset(self, seed: int) -> Any:
        try:
            result = self._env.reset(seed=seed)
        except Exception as error:
            raise RunFailure("The vector env raised an error in reset().") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise BadInput("The vector env's reset() should return (observations, info).")
        return result

    def step_unchecked(self, actions: Any) -> tuple[Outcome, bool]:
        """The outcome, and whether the env gave `final_obs`."""
        actions = nested_batch(self.actions, actions, self._as_ours)
        try:
            result = self._env.step(actions)
        except Exception as error:
            raise RunFailure("The vector env raised an error in step().") from error
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
            raise BadInput(
                "The vector env's step() should return "
                "(observations, rewards, terminated, truncated, info)."
            )
        raw, reward, terminated, truncated, info = result
        terminated = self._column("terminated", terminated, bool)
        truncated = self._column("truncated", truncated, bool)
        ended = np.flatnonzero(terminated | truncated).tolist()
        obs, final = self._observe(raw, info), info.get("final_obs")
        self._obs = obs
        last_infos = self._last_infos(info, ended)
        outcome = Outcome(
            next_obs=self._with_final_rows(obs, final, ended),
            obs=obs,
            reward=self._column("reward", reward, float),
            cost=self._cost(info, last_infos),
            terminated=terminated,
            truncated=truncated,
            last_infos=last_infos,
        )
        return outcome, final is not None

    def _with_final_rows(self, obs: Arrays, final: Any, ended: list[int]) -> Arrays:
        if final is None or not ended:
            return obs
        next_obs = {k: self._as_ours(obs[k], p.dtype) for k, p in self.observations.parts.items()}
        if self._masks.outside:  # the env only tells that of the new episode
            next_obs[MASK][ended] = True
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):  # by env
            for env in ended:
                for key, row in self.observations.flatten(final[env]).items():
                    next_obs[key][env] = self._as_ours(row[0], str(row.dtype))
        else:
            for key, rows in self._flatten(final).items():
                next_obs[key][ended] = rows[ended]
        return next_obs

    def _cost(self, info: Info, last_infos: dict[int, dict[str, Any]]) -> np.ndarray | None:
        """For an env that has just been reset, `info` may already be of its new episode."""
        key = self._cost_key
        at_ends = {env: last[key] for env, last in last_infos.items() if key in last}
        if key not in info and not at_ends:
            return None
        cost = self._column(key, info.get(key, np.zeros(self.count)), float)
        cost[list(at_ends)] = list(at_ends.values())
        return cost

    def _last_infos(self, info: Info, ended: list[int]) -> dict[int, dict[str, Any]]:
        if not ended:
            return {}
        info = info.get("final_info", info)
        if not isinstance(info, Mapping):  # a dict for each env
            return {env: dict(info[env] or {}) for env in ended}
        columns = {
            key: _on_host(value)
            for key, value in info.items()
            if key != "final_obs" and _shape(value) == (self.count,)
        }
        everyone = np.ones(self.count, bool)  # Gymnasium masks a key's rows under `_key`
        return {
            env: {
                k: rows[env] for k, rows in columns.items() if columns.get(f"_{k}", everyone)[env]
            }
            for env in ended
        }

    def _observe(self, raw: Any, info: Info) -> Arrays:
        obs = self._flatten(raw)
        if self._masks.outside:
            obs[MASK] = self._as_ours(self._masks.read(self._env, info), "bool")
            shape = self.count, *self.observations.parts[MASK].shape
            self._check_shape("action mask", obs[MASK], shape)
        return obs

    def _flatten(self, raw: Any) -> Arrays:
        batch = {key: self._as_ours(self._pick(p, raw), p.dtype) for key, p in self._parts()}
        for key, part in self._parts():
            self._check_shape(f"observation {key!r}", batch[key], (self.count, *part.shape))
        return batch

    def _parts(self) -> list[tuple[str, Part]]:
        return [(key, p) for key, p in self.observations.parts.items() if p.path is not None]

    def _pick(self, part: Part, raw: Any) -> Any:
        try:
            return part.pick(raw)
        except (LookupError, TypeError):
            raise BadInput(f"The vector env's observations lack the part {part.path}.") from None

    def _as_ours(self, values: Any, dtype: str) -> Any:
        """A copy, as a tensor on the env's device if the env uses tensors."""
        if self.device is None:
            return np.array(values, dtype)
        return torch.as_tensor(values).detach().to(self.device, getattr(torch, dtype), copy=True)

    def _column(self, name: str, values: Any, dtype: type) -> np.ndarray:
        try:
            column: np.ndarray = np.array(_on_host(values), dtype)
        except (TypeError, ValueError):
            raise BadInput(f"The vector env's {name} should be a number for each env.") from None
        self._check_shape(name, column, (self.count,))
        return column

    def _check_shape(self, name: str, values: Any, shape: tuple[int, ...]) -> None:
        if tuple(values.shape) != shape:
            raise BadInput(
                f"The vector env's {name} has shape {tuple(values.shape)}. "
                f"With {self.count} envs it should have shape {shape}."
            )


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))


def _on_host(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
