"""The user's own vector env, which may work on torch tensors."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rltrain.envs.spaces import Arrays, Part, describe_actions, describe_observations
from rltrain.envs.vector import Outcome
from rltrain.errors import BadInput, RunFailure

_PROBE_STEPS, _PROBE_SECONDS = 1_100, 10.0
_NEXT_STEP = (
    "The vector env resets on the next step. It has to reset in the same step in which an "
    "episode ends (Gymnasium's AutoresetMode.SAME_STEP), and give info['final_obs']."
)
_NO_FINAL_OBS = (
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
        notify: Callable[[str], None],
    ) -> None:
        for name in ("single_observation_space", "single_action_space"):
            if not hasattr(env, name):
                raise BadInput(f"The vector env has no {name}. Set it to one env's space.")
        self._env, self._cost_key, self.count = env, cost_key, count
        self.observations = describe_observations(env.single_observation_space, notify, privileged)
        self.actions = describe_actions(env.single_action_space)
        mode = str(getattr(env, "metadata", {}).get("autoreset_mode", "")).lower()
        self._declares_same_step = "same" in mode
        if mode and not self._declares_same_step:
            raise BadInput(_NEXT_STEP)
        self.device: torch.device | None = None
        first = self._pick(next(iter(self.observations.parts.values())), self._reset(0))
        if isinstance(first, torch.Tensor):
            self.device = first.device

    def reset(self, seeds: Sequence[int]) -> Arrays:
        return self._flatten(self._reset(seeds[0]))

    def step(self, actions: Any, only: Sequence[int] | None = None) -> Outcome:
        outcome, has_final_obs = self._step(actions)
        if not has_final_obs and (outcome.truncated & ~outcome.terminated).any():
            raise RunFailure(_NO_FINAL_OBS)
        return outcome

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def probe(self) -> None:
        """Act at random until an episode ends, to refuse a wrong kind of reset before training."""
        space, deadline = self._env.single_action_space, time.monotonic() + _PROBE_SECONDS
        space.seed(0)
        choices, random = np.array([space.sample() for _ in range(32)]), np.random.default_rng(0)

        def step() -> tuple[Outcome, bool]:
            return self._step(self._as_ours(random.choice(choices, self.count), str(choices.dtype)))

        for _ in range(_PROBE_STEPS):
            outcome, has_final_obs = step()
            if outcome.last_infos or time.monotonic() > deadline:
                break
        if not (ended := list(outcome.last_infos)):
            return
        cut_short = (outcome.truncated & ~outcome.terminated).any()
        not_reset = all(
            bool((rows[ended] == outcome.next_obs[key][ended]).all())
            for key, rows in outcome.obs.items()
        )
        # An env that resets on the next step spends that step on it, for no reward.
        after, _ = step()
        idle = not after.reward[ended].any() and not after.last_infos.keys() & ended
        if not_reset and idle and not self._declares_same_step:
            raise BadInput(f"{_NEXT_STEP} If it does, declare that in metadata['autoreset_mode'].")
        if cut_short and not has_final_obs:
            raise BadInput(_NO_FINAL_OBS)

    def _reset(self, seed: int) -> Any:
        try:
            result = self._env.reset(seed=seed)
        except Exception as error:
            raise RunFailure("The vector env raised an error in reset().") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise BadInput("The vector env's reset() should return (observations, info).")
        return result[0]

    def _step(self, actions: Any) -> tuple[Outcome, bool]:
        space = self._env.single_action_space
        actions = self._as_ours(actions, self.actions.dtype).reshape(self.count, *space.shape)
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
        obs, final = self._flatten(raw), info.get("final_obs")
        outcome = Outcome(
            next_obs=self._with_final_rows(obs, final, ended),
            obs=obs,
            reward=self._column("reward", reward, float),
            cost=self._cost(info, ended),
            terminated=terminated,
            truncated=truncated,
            last_infos=self._last_infos(info.get("final_info", info), ended),
        )
        return outcome, final is not None

    def _with_final_rows(self, obs: Arrays, final: Any, ended: list[int]) -> Arrays:
        if final is None or not ended:
            return obs
        next_obs = {key: self._as_ours(obs[key], p.dtype) for key, p in self._parts()}
        if isinstance(final, np.ndarray) and final.dtype == object:  # Gymnasium's own layout
            for env in ended:
                for key, row in self.observations.flatten(final[env]).items():
                    next_obs[key][env] = row[0]
        else:
            for key, rows in self._flatten(final).items():
                next_obs[key][ended] = rows[ended]
        return next_obs

    def _cost(self, info: Mapping[str, Any], ended: list[int]) -> np.ndarray | None:
        key, cost = self._cost_key, None
        if key in info:
            cost = self._column(key, info[key], float)
        if ended and isinstance(final := info.get("final_info"), Mapping) and key in final:
            cost = np.zeros(self.count) if cost is None else cost
            cost[ended] = self._column(key, final[key], float)[ended]
        return cost

    def _last_infos(self, info: Any, ended: list[int]) -> dict[int, dict[str, Any]]:
        columns = {
            key: _on_host(value)
            for key, value in (info.items() if ended and isinstance(info, Mapping) else ())
            if key != "final_obs" and getattr(value, "shape", None) == (self.count,)
        }
        return {env: {key: column[env] for key, column in columns.items()} for env in ended}

    def _flatten(self, raw: Any) -> Arrays:
        batch = {key: self._as_ours(self._pick(p, raw), p.dtype) for key, p in self._parts()}
        for key, part in self._parts():
            self._check_shape(f"observation {key!r}", batch[key], (self.count, *part.shape))
        return batch

    def _parts(self) -> list[tuple[str, Part]]:
        return list(self.observations.parts.items())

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
        column: np.ndarray = np.array(_on_host(values), dtype)
        self._check_shape(name, column, (self.count,))
        return column

    def _check_shape(self, name: str, values: Any, shape: tuple[int, ...]) -> None:
        if tuple(values.shape) != shape:
            raise BadInput(
                f"The vector env's {name} has shape {tuple(values.shape)}. "
                f"With {self.count} envs it should have shape {shape}."
            )


def _on_host(values: Any) -> Any:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values
