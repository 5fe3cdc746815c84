"""Envs for the benchmarks that wait for each step, as the client of a simulator does."""

import random
import time
from typing import Any

import gymnasium as gym
import numpy as np


class Sleeper(gym.Env):
    """Episodes of ten steps, each of which takes 10 ms."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.age = 0
        return np.zeros(2, np.float32), {}

    def step(self, action: Any) -> Any:
        time.sleep(self.seconds())
        self.age += 1
        return np.zeros(2, np.float32), 1.0, self.age == 10, False, {}

    def seconds(self) -> float:
        return 0.010


class Uneven(Sleeper):
    """A step takes 10 ms on average too: 82 ms in one case of ten, and else 2 ms."""

    def seconds(self) -> float:
        return 0.082 if random.SystemRandom().random() < 0.1 else 0.002
