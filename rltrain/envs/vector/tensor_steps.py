"""The step of a batched env as a function of tensors alone, so that it can be compiled."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.compile.recorder import Untraceable
from rltrain.compile.recording import record
from rltrain.envs.restore import own_state
from rltrain.envs.restore.marks import differing, listed, marks_of
from rltrain.envs.vector.batched import BatchedEnvs
from rltrain.envs.vector.interface import Outcome, VectorEnv, random_actions
from rltrain.errors import BadInput, RunFailure
from rltrain.spaces.observations import MASK, Arrays

Path = tuple[str, ...]  # to one of a step's results, such as ("info", "is_success")


class NotRecordable(Exception):
    """The env has to be stepped from Python. The message says why."""


def offers_tensor_step(envs: VectorEnv) -> bool:
    """Whether the env's own class has `tensor_step`. A wrapper that passes it on does not count."""
    return isinstance(envs.core, BatchedEnvs) and hasattr(type(envs.core.env), "tensor_step")


class TensorSteps:
    """Steps an env through its `draw()` and `tensor_step(actions, draws)`."""

    def __init__(self, envs: VectorEnv) -> None:
        """Tries the env out, and leaves it as it was. Raises `NotRecordable`."""
        if not isinstance(envs, BatchedEnvs):
            raise NotRecordable(
                "stacked frames, or a previous action or reward, are added in Python"
            )
        self._envs, self._env = envs, envs.env
        _check_methods(self._env)
        if envs.device is None or envs.absent_rows:
            raise NotRecordable("it does not give tensors, or resets in the step after an end")
        self.result_dtypes: dict[Path, torch.dtype] = {}
        state = copy.deepcopy(self._env.state_dict())
        try:
            self.example_draws = self.draw()
            self._try_out(state)
        except Untraceable as error:
            raise NotRecordable(f"its tensor_step() cannot be compiled: {error}") from None
        finally:
            self._env.load_state_dict(state)

    def draw(self) -> Tensor:
        """The random numbers for one step."""
        try:
            return self._env.draw()
        except Exception as error:
            raise RunFailure("The vector env raised an error in draw().") from error

    def step(self, actions: Tensor, draws: Tensor) -> tuple[Arrays, Arrays, dict[Path, Tensor]]:
        """What to act on next, what the step led to, and its other results. Runs compiled."""
        envs = self._envs
        raw, reward, terminated, truncated, info = self._env.tensor_step(
            envs.nested(actions), draws
        )
        if info.get("final_obs") is None:
            raise NotRecordable("its tensor_step() gives no info['final_obs']")
        obs, final = envs.observe(raw, info), envs.flatten(info["final_obs"])
        if MASK in obs and MASK not in final:  # the env only tells that of the new episode
            final[MASK] = torch.ones_like(obs[MASK])
        ended = terminated.bool() | truncated.bool()
        next_obs = {
            key: final[key].where(ended.view(-1, *[1] * (rows.ndim - 1)), rows)
            for key, rows in obs.items()
        }
        named = {"reward": reward, "terminated": terminated, "truncated": truncated, "info": info}
        return obs, next_obs, dict(_columns(named, envs.count)) | {("ended",): ended}

    def outcome(self, obs: Arrays, results: Mapping[Path, np.ndarray]) -> Outcome:
        """One step's results, once they are on the host. The env is at `obs` by now."""
        named: dict[str, Any] = {"info": {}}
        for (*sections, key), rows in results.items():
            section = named
            for name in sections:
                section = section.setdefault(name, {})
            section[key] = rows
        flags = named["terminated"], named["truncated"]
        return self._envs.outcome_of(obs, named["reward"], *flags, named["info"])

    def _try_out(self, state: Any) -> None:
        actions = random_actions(self._envs, self._envs.obs, np.random.default_rng(0))

        def trial() -> None:
            try:
                results = self.step(actions, self.example_draws)[2]
            except (NotRecordable, Untraceable, BadInput):
                raise
            except Exception as error:
                raise RunFailure("The vector env raised an error in tensor_step().") from error
            self.result_dtypes = {path: _for_numpy(x.dtype) for path, x in results.items()}

        marks = marks_of(self._env)
        before = record(trial)  # which puts every tensor back
        if changed := differing(marks, marks_of(self._env)):
            raise NotRecordable(f"its tensor_step() changes {listed(changed)}, which is no tensor")
        self._env.reset(seed=0)
        self._env.load_state_dict(copy.deepcopy(state))
        addresses = ([x.data_ptr() for x in each.live] for each in (before, record(trial)))
        if next(addresses) != next(addresses):
            raise NotRecordable(
                "its reset() or load_state_dict() replaces a tensor instead of changing it in place"
            )


def _check_methods(env: Any) -> None:
    if not (hasattr(env, "draw") and own_state.is_offered(env)):
        raise NotRecordable("it needs draw(), state_dict() and load_state_dict() as well")
    defining = next(kind for kind in type(env).__mro__ if {"step", "tensor_step"} & {*vars(kind)})
    if "tensor_step" not in vars(defining):
        raise NotRecordable(f"{defining.__name__} overrides step(), but not tensor_step()")


def _columns(named: Mapping[str, Any], count: int) -> Iterator[tuple[Path, Tensor]]:
    """Each tensor with a number for every env. The scores and the logs read nothing else."""
    for key, value in named.items():
        if key == "final_obs":
            continue
        if isinstance(value, Mapping):
            yield from (((key, *path), rows) for path, rows in _columns(value, count))
        elif not isinstance(value, Tensor):
            raise NotRecordable(f"its {key} is not a tensor")
        elif value.shape == (count,):
            yield (key,), value


def _for_numpy(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype == torch.bfloat16 else dtype
