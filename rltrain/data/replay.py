"""Replay: a ring for each env, in which each observation is stored once.

A slot holds an observation and the step taken from it, and the next slot holds what that step led
to. So an episode's last observation, and each ring's newest, take a slot that has no step.

Of a stack of frames, a slot holds the newest. The others are in the slots before it, for which an
episode's first observation takes extra slots.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.data.rollout import Layout, Rollout
from rltrain.runtime.host_copies import savable_part
from rltrain.runtime.memory import untouched_zeros

_NO_STEP, _STEP, _TERMINAL_STEP = 0, 1, 2
_TRIES = 4  # slots drawn for each sample, in case the first ones have no step
DRAWS_PER_SAMPLE = 1 + _TRIES


@dataclass(frozen=True)
class Batch:
    """Transitions over up to n steps: `Q(obs, sample) = reward + discount * V(next_obs)`."""

    obs: dict[str, Tensor]
    sample: Tensor
    reward: Tensor  # the discounted sum over the k steps
    discount: Tensor  # gamma^k, or 0 after a termination
    next_obs: dict[str, Tensor]

    def to(self, device: torch.device) -> "Batch":
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, copy=True)

        obs, next_obs = ({k: move(t) for k, t in o.items()} for o in (self.obs, self.next_obs))
        return Batch(obs, move(self.sample), move(self.reward), move(self.discount), next_obs)

    def tensors(self) -> list[Tensor]:
        obs = [*self.obs.values(), *self.next_obs.values()]
        return [*obs, self.sample, self.reward, self.discount]


class Replay:
    def __init__(
        self,
        size: int,
        envs: int,
        obs: Mapping[str, Layout],
        sample: Layout,
        stacked: Collection[str],
        device: torch.device,
    ) -> None:
        """`size` is in steps over all envs. The first axis of a `stacked` key counts frames."""
        self._keys, self._stacked, self._frames = list(obs), stacked, _frames(obs, stacked)
        self._slots = math.ceil(size / envs) + self._frames
        self._rings = {
            name: untouched_zeros([self._slots, envs, *shape], dtype, device)
            for name, (shape, dtype) in _layouts(obs, sample, stacked).items()
        }
        # Where each env's newest observation is, counted without wrapping around.
        self._newest = torch.full([envs], -1, device=device)
        self._envs = torch.arange(envs, device=device)
        # NumPy indexes like torch, and for a step's few rows it is several times as fast.
        self._view = Tensor.numpy if device.type == "cpu" else Tensor.detach
        self._rows: dict[str, Any] = {
            n: self._view(r.flatten(0, 1)) for n, r in self._rings.items()
        }
        self._newest_view: Any = self._view(self._newest)
        self._env_view = self._view(self._envs)
        self._no_steps = self._view(torch.full_like(self._envs, _NO_STEP, dtype=torch.uint8))
        self._viewed: tuple[Rollout | None, tuple[Any, ...]] = None, ()

    @staticmethod
    def bytes_needed(
        size: int, envs: int, obs: Mapping[str, Layout], sample: Layout, stacked: Collection[str]
    ) -> int:
        slot = sum(math.prod(s) * d.itemsize for s, d in _layouts(obs, sample, stacked).values())
        return (math.ceil(size / envs) + _frames(obs, stacked)) * envs * slot

    def add(self, rollout: Rollout) -> None:
        rings, newest, kinds = self._rows, self._newest_view, self._rows["kind"]
        obs, stacks, samples, rewards, terminated, starts = self._columns_of(rollout)
        for t, episode_start in enumerate(starts):
            newest += episode_start * self._frames  # keeps the last observation of the one before
            for age in range(1, self._frames):  # in mid-episode, this writes what is there already
                older = self._row(newest - age)
                kinds[older] *= ~episode_start
                for name, stack in stacks.items():
                    rings[name][older] = stack[t, :, -1 - age]
            here = self._row(newest)
            newest += 1
            after = self._row(newest)
            for name, (before_step, after_step) in obs.items():
                rings[name][here], rings[name][after] = before_step[t], after_step[t]
            rings["sample"][here], rings["reward"][here] = samples[t], rewards[t]
            kinds[here], kinds[after] = terminated[t] + _STEP, self._no_steps

    def _row(self, positions: Any) -> Any:
        """Each env's row of the flattened rings. A slice is much faster than an array of one."""
        if isinstance(positions, np.ndarray) and len(positions) == 1:
            slot = positions.item() % self._slots
            return slice(slot, slot + 1)
        return positions % self._slots * len(positions) + self._env_view

    def _columns_of(self, rollout: Rollout) -> tuple[Any, ...]:
        """The collector refills one rollout, so the views of it are kept."""
        if rollout is self._viewed[0]:
            return self._viewed[1]

        def view(tensor: Tensor) -> Any:
            return self._view(tensor.to(self._newest.device))

        obs = {f"obs.{k}": (view(rollout.obs[k]), view(rollout.next_obs[k])) for k in self._keys}
        stacks = {f"obs.{key}": obs[f"obs.{key}"][0] for key in self._stacked}
        obs |= {name: (stacks[name][:, :, -1], obs[name][1][:, :, -1]) for name in stacks}
        steps = rollout.sample, rollout.reward, rollout.terminated.view(torch.uint8)
        columns = obs, stacks, *map(view, [*steps, rollout.episode_start])
        if rollout.reward.device == self._newest.device:  # else they are copies
            self._viewed = rollout, columns
        return columns

    def sample(self, draws: Tensor, gamma: Tensor, n_step: int) -> Batch:
        """`draws` holds large random integers, `[DRAWS_PER_SAMPLE, B]`. This can be compiled."""
        envs = draws[0] % len(self._envs)

        def read(name: str, position: Tensor) -> Tensor:
            return self._rings[name][position % self._slots, envs]

        newest = self._newest[envs]
        tries = newest - 1 - draws[1:] % newest.clamp(1, self._slots - self._frames)
        has_step = read("kind", tries) != _NO_STEP
        # If no try has a step, the next episode's first is taken. Unlike the step before, it does
        # not depend on how a step turned out, so it biases no target.
        start = tries[0] + 1
        for _ in range(1, self._frames):
            start = start + (read("kind", start) == _NO_STEP)
        for position, usable in zip(tries, has_step, strict=True):
            start = torch.where(usable, position, start)

        end, reward = start, torch.zeros_like(start, dtype=torch.float32)
        discount, going = torch.ones_like(reward), torch.ones_like(start, dtype=torch.bool)
        for _ in range(n_step):
            kind = read("kind", end)
            taken = going & (kind != _NO_STEP)
            reward = reward + torch.where(taken, discount * read("reward", end), 0.0)
            going = taken & (kind != _TERMINAL_STEP)
            discount = torch.where(taken, discount * gamma * going, discount)
            end = end + taken

        def observe(key: str, position: Tensor) -> Tensor:
            if key not in self._stacked:
                return read(f"obs.{key}", position)
            back = torch.arange(1 - self._frames, 1, device=position.device)[:, None]
            return read(f"obs.{key}", position + back).transpose(0, 1)

        obs, next_obs = ({key: observe(key, at) for key in self._keys} for at in (start, end))
        return Batch(obs, read("sample", start), reward, discount, next_obs)

    def state_dict(self) -> dict[str, Any]:
        used = min(int(self._newest.max()) + 1, self._slots)
        rings = {name: savable_part(ring[:used]) for name, ring in self._rings.items()}
        return {"newest": self._newest, "rings": rings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._newest.copy_(state["newest"])
        for name, ring in self._rings.items():
            ring[: len(state["rings"][name])] = state["rings"][name]


def _frames(obs: Mapping[str, Layout], stacked: Collection[str]) -> int:
    return max((obs[key][0][0] for key in stacked), default=1)


def _layouts(
    obs: Mapping[str, Layout], sample: Layout, stacked: Collection[str]
) -> dict[str, Layout]:
    step: dict[str, Layout] = {"reward": ([], torch.float32), "kind": ([], torch.uint8)}
    frames = {f"obs.{key}": (shape[key in stacked :], d) for key, (shape, d) in obs.items()}
    return frames | {"sample": sample} | step
