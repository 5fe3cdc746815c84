"""An example of a batched env: the task of Gymnasium's Pendulum-v1, on tensors."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

_MAX_SPEED, _MAX_TORQUE, _TIME_STEP = 8.0, 2.0, 0.05
_GRAVITY_GAIN, _TORQUE_GAIN = 15.0, 3.0  # of a uniform rod of 1 m and 1 kg, at g = 10

Step = tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]


class TorchPendulum:
    def __init__(self, num_envs: int, device: str, episode_steps: int = 200) -> None:
        limits = np.array([1, 1, _MAX_SPEED], np.float32)
        self.single_observation_space = spaces.Box(-limits, limits)
        self.single_action_space = spaces.Box(-_MAX_TORQUE, _MAX_TORQUE, (1,))
        self._episode_steps = episode_steps
        self._generator = torch.Generator(device)
        self.angle = torch.zeros(num_envs, device=device)  # 0 is upright
        self.speed = torch.zeros(num_envs, device=device)
        self.age = torch.zeros(num_envs, dtype=torch.int64, device=device)

    def reset(self, *, seed: int) -> tuple[Tensor, dict[str, Any]]:
        self._generator.manual_seed(seed)
        self._restart(torch.ones_like(self.age, dtype=torch.bool), self.draw())
        return self._observe(), {}

    def step(self, actions: Tensor) -> Step:
        return self.tensor_step(actions, self.draw())

    def draw(self) -> Tensor:
        """One step's random numbers, for the envs whose episode ends."""
        return self.angle.new_empty(2, len(self.age)).uniform_(-1, 1, generator=self._generator)

    def tensor_step(self, actions: Tensor, fresh: Tensor) -> Step:
        """`step` in a form that compiles: it draws nothing, and changes its tensors in place."""
        torque = actions[:, 0].clamp(-_MAX_TORQUE, _MAX_TORQUE)
        tilt = (self.angle + math.pi) % math.tau - math.pi
        reward = -(tilt**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        acceleration = _GRAVITY_GAIN * self.angle.sin() + _TORQUE_GAIN * torque
        self.speed.copy_((self.speed + _TIME_STEP * acceleration).clamp(-_MAX_SPEED, _MAX_SPEED))
        self.angle += _TIME_STEP * self.speed
        self.age += 1

        truncated = self.age >= self._episode_steps
        info = {"final_obs": self._observe()}  # from before the reset
        self._restart(truncated, fresh)
        return self._observe(), reward, torch.zeros_like(truncated), truncated, info

    def stagger(self, shares: np.ndarray) -> None:
        """For `env.stagger`: count this share of each env's time limit as gone."""
        self.age.copy_(torch.from_numpy(shares * self._episode_steps))

    def state_dict(self) -> dict[str, Any]:
        """With this and `load_state_dict`, a run resumes in mid-episode."""
        motion = {"angle": self.angle, "speed": self.speed, "age": self.age}
        return motion | {"generator": self._generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("angle", "speed", "age"):
            getattr(self, name).copy_(state[name])
        self._generator.set_state(state["generator"])

    def _restart(self, which: Tensor, fresh: Tensor) -> None:
        self.angle.copy_(torch.where(which, math.pi * fresh[0], self.angle))
        self.speed.copy_(torch.where(which, fresh[1], self.speed))
        self.age.copy_(torch.where(which, 0, self.age))

    def _observe(self) -> Tensor:
        return torch.stack([self.angle.cos(), self.angle.sin(), self.speed], -1)
