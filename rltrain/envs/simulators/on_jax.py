"""Makes a batch of a pure JAX env, with a time limit and resets. Arrays cross by DLPack."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from rltrain.envs.simulators.interface import Simulator, Step
from rltrain.errors import BadInput, import_extra

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs the GPU's memory too
jax = import_extra("jax", "playground")
jnp = jax.numpy

_NO_LIMIT, _OF_ALL = 2**31 - 1, "of all envs "


class PureEnv(NamedTuple):
    """One env, as functions."""

    start: Callable[[Any], tuple[Any, Any]]  # from a key to a state and its observation
    step: Callable[[Any, Any, Any], tuple[Any, ...]]  # from a key, a state and an action to the
    # next state, its observation, the reward, terminated, truncated and a dict of info
    episode_steps: int
    keeps_time: bool  # it truncates its episodes itself


class _Batch(NamedTuple):
    """All of the state. `now` and `spare` hold each env's state and observation, packed."""

    key: Any
    now: Any
    steps_left: Any
    spare: Any  # the start of each env's next episode
    is_spent: Any  # that env's `spare` has been used


class _Packing:
    """Joins a tree's arrays into one for each dtype. JAX takes 7 µs to pass each array to a call.

    It also undoes any widening of a type in a step, after which JAX would compile again.
    """

    def __init__(self, shapes: Any, count: int) -> None:
        self._leaves, self._structure = jax.tree.flatten(shapes)
        self._count, self._groups = count, dict[str, list[int]]()
        for number, leaf in enumerate(self._leaves):
            # Warp keeps the contacts of all envs in one list.
            name = str(leaf.dtype) if leaf.shape[:1] == (count,) else f"{_OF_ALL}{number}"
            self._groups.setdefault(name, []).append(number)

    def pack(self, tree: Any) -> dict[str, Any]:
        own = zip(self._structure.flatten_up_to(tree), self._leaves, strict=True)
        leaves = [jnp.asarray(leaf, like.dtype) for leaf, like in own]
        return {
            name: jnp.hstack([leaves[n].reshape(self._shape(name, n)) for n in numbers])
            for name, numbers in self._groups.items()
        }

    def unpack(self, packed: Mapping[str, Any]) -> Any:
        leaves = {}
        for name, numbers in self._groups.items():
            ends = np.cumsum([self._shape(name, number)[1] for number in numbers])
            for number, columns in zip(numbers, jnp.hsplit(packed[name], ends[:-1]), strict=True):
                leaves[number] = columns.reshape(self._leaves[number].shape)
        return self._structure.unflatten([leaves[number] for number in sorted(leaves)])

    def _shape(self, group: str, number: int) -> tuple[int, int]:
        rows = 1 if group.startswith(_OF_ALL) else self._count
        return rows, self._leaves[number].size // rows


class JaxSimulator(Simulator):
    """Every episode has a start of its own.

    A reset can cost hundreds of steps, and under `vmap` it costs that for every env. So starts are
    made ahead for all envs, and made again only when an env needs its second one.
    """

    def __init__(
        self, env: PureEnv, count: int, device: str, spaces: tuple[Space, Space], **metadata: Any
    ) -> None:
        super().__init__(*spaces, reset_mask=True, **metadata)
        self._env, self._count, self._device = env, count, torch.device(device)
        self._home = jax.devices("cpu")[0]
        if self._device.type == "cuda" and jax.default_backend() == "gpu":
            self._home = jax.devices()[self._device.index or 0]
        shapes = jax.eval_shape(self._starts, jax.random.PRNGKey(0))
        self._packing = _Packing(shapes, count)
        self._packed_shapes = jax.eval_shape(self._packing.pack, shapes)
        self._run_step, self._run_restart = jax.jit(self._step), jax.jit(self._restart)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        rows = options["reset_mask"] if options else np.ones(self._count, bool)
        if seed is not None:
            zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._packed_shapes)
            key, left = jax.random.PRNGKey(np.uint32(seed)), np.zeros(self._count, np.int32)
            self._batch = jax.device_put(_Batch(key, zeros, left, zeros, left == 0), self._home)
        return self._restarted(jax.device_put(rows, self._home)), {}

    def step(self, actions: Tensor) -> Step:
        actions = actions if actions.is_floating_point() else actions.int()
        actions = actions.cpu() if self._home.platform == "cpu" else actions
        batch = self._batch
        moved, ended, results = self._run_step(*batch[:3], jnp.from_dlpack(actions.contiguous()))
        self._batch = _Batch._make([*moved, batch.spare, batch.is_spent])
        return self._restarted(ended), *self._for_torch(results)

    def stagger(self, shares: np.ndarray) -> None:
        steps = self._env.episode_steps
        left = (steps - (shares * steps).astype(int)).astype(np.int32)
        self._batch = self._batch._replace(steps_left=jax.device_put(left, self._home))

    def state_dict(self) -> dict[str, Any]:
        return jax.tree.map(np.asarray, self._batch._asdict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, self._batch._asdict()):
            raise BadInput("the simulator's arrays have other shapes now")
        self._batch = jax.device_put(_Batch(**state), self._home)

    def first_state(self) -> Any:
        """The state of the first env."""
        return jax.tree.map(lambda rows: rows[0], self._packing.unpack(self._batch.now)[0])

    def _restarted(self, ended: Any) -> Any:
        self._batch, obs = self._run_restart(self._batch, ended)
        return self._for_torch(obs)

    def _starts(self, key: Any) -> Any:
        with jax.default_matmul_precision("highest"):  # a GPU's default spoils the physics
            return jax.vmap(self._env.start)(jax.random.split(key, self._count))

    def _step(self, key: Any, now: Any, steps_left: Any, actions: Any) -> Any:
        key, own = jax.random.split(key)
        with jax.default_matmul_precision("highest"):
            state, obs, reward, terminated, truncated, info = jax.vmap(self._env.step)(
                jax.random.split(own, self._count), self._packing.unpack(now)[0], actions
            )
        terminated, truncated = terminated.astype(bool), truncated.astype(bool) | (steps_left <= 1)
        results = reward, terminated, truncated, info | {"final_obs": obs}
        moved = key, self._packing.pack((state, obs)), steps_left - 1
        return moved, terminated | truncated, results

    def _restart(self, batch: _Batch, ended: Any) -> tuple[_Batch, Any]:
        key, own = jax.random.split(batch.key)
        runs_out = (ended & batch.is_spent).any()
        spare = jax.lax.cond(
            runs_out, lambda: self._packing.pack(self._starts(own)), lambda: batch.spare
        )
        now = {
            name: rows if name.startswith(_OF_ALL) else jnp.where(ended[:, None], spare[name], rows)
            for name, rows in batch.now.items()
        }
        limit = _NO_LIMIT if self._env.keeps_time else self._env.episode_steps
        left = jnp.where(ended, limit, batch.steps_left)
        is_spent = batch.is_spent & ~runs_out | ended
        return _Batch(key, now, left, spare, is_spent), self._packing.unpack(now)[1]

    def _for_torch(self, values: Any) -> Any:
        return jax.tree.map(lambda x: torch.from_dlpack(x).to(self._device), values)
