"""An example of a batched env: the task of Gymnasium's CartPole-v1, on tensors."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

_TRACK_END, _FALLEN = 2.4, math.radians(12)
_GRAVITY, _FORCE, _TIME_STEP = 9.8, 10.0, 0.02
_POLE_MASS, _TOTAL_MASS, _HALF_POLE = 0.1, 1.1, 0.5

Step = tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]


class TorchCartPole:
    """Push a cart left or right, to keep the pole on it upright."""

    def __init__(self, num_envs: int, device: str, episode_steps: int = 500) -> None:
        limits = np.array([2 * _TRACK_END, np.inf, 2 * _FALLEN, np.inf], np.float32)
        self.single_observation_space = spaces.Box(-limits, limits)
        self.single_action_space = spaces.Discrete(2)
        self._episode_steps = episode_steps
        self._generator = torch.Generator(device)
        self.motion = torch.zeros(num_envs, 4, device=device)  # place, speed, angle, spin
        self.age = torch.zeros(num_envs, dtype=torch.int64, device=device)

    def reset(self, *, seed: int) -> tuple[Tensor, dict[str, Any]]:
        """Start every env's episode."""
        self._generator.manual_seed(seed)
        self.motion.copy_(self.draw())
        self.age.zero_()
        return self.motion.clone(), {}

    def step(self, actions: Tensor) -> Step:
        """Step every env, and restart those that end."""
        return self.tensor_step(actions, self.draw())

    def draw(self) -> Tensor:
        """One step's random numbers: where each env starts, if its episode ends."""
        return torch.empty_like(self.motion).uniform_(-0.05, 0.05, generator=self._generator)

    def tensor_step(self, actions: Tensor, starts: Tensor) -> Step:
        """`step` in a form that compiles: it draws nothing, and changes its tensors in place."""
        _, speed, angle, spin = self.motion.unbind(1)
        sin, cos, arm = angle.sin(), angle.cos(), _POLE_MASS * _HALF_POLE / _TOTAL_MASS
        push = (2 * actions - 1) * (_FORCE / _TOTAL_MASS) + arm * spin**2 * sin
        turning = (_GRAVITY * sin - cos * push) / (4 / 3 * _HALF_POLE - arm * cos**2)
        rates = torch.stack([speed, push - arm * turning * cos, spin, turning], 1)
        final, age = self.motion + _TIME_STEP * rates, self.age + 1

        terminated = (final[:, 0].abs() > _TRACK_END) | (final[:, 2].abs() > _FALLEN)
        truncated = age >= self._episode_steps
        ended = terminated | truncated
        self.motion.copy_(torch.where(ended[:, None], starts, final))
        self.age.copy_(torch.where(ended, 0, age))
        reward = torch.ones_like(speed)
        return self.motion.clone(), reward, terminated, truncated, {"final_obs": final}

    def stagger(self, shares: np.ndarray) -> None:
        """For `env.stagger`: count this share of each env's time limit as gone."""
        self.age.copy_(torch.from_numpy(shares * self._episode_steps))

    def state_dict(self) -> dict[str, Any]:
        """With this and `load_state_dict`, a run resumes in mid-episode."""
        return {"motion": self.motion, "age": self.age, "generator": self._generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load in place."""
        self.motion.copy_(state["motion"])
        self.age.copy_(state["age"])
        self._generator.set_state(state["generator"])
