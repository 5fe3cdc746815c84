import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Irregular(gym.Env):
    """Now and then it reports a cost, or gives its results in a type that needs converting."""

    observation_space = gym.spaces.Box(-9, 9, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))
    scale = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        kind, reward = self.np_random.integers(30), self.scale * self.np_random.normal()
        obs = action + self.np_random.normal(size=2)
        action[:] = 0  # it is the env's to change
        reward = {2: np.array([reward]), 3: 7, 4: np.float32(reward)}.get(kind, reward)
        info = {"cost": 0.5} if kind == 7 and obs[0] > 0.5 else {}
        return obs.tolist() if kind == 0 else obs, reward, kind == 5, kind == 6, info


class Tortoise(Irregular):
    """The first instance to be made is the hare. Any other waits for the hare's 16 steps."""

    def __init__(self):
        try:
            Path("steps").touch(exist_ok=False)
            self.mark = "h"
        except FileExistsError:
            self.mark = "t"

    def step(self, action):
        while self.mark == "t" and len(Path("steps").read_text()) < 16:
            time.sleep(0.005)
        with Path("steps").open("a") as steps:
            steps.write(self.mark)
        return super().step(action)


class Slow(Irregular):
    def step(self, action):
        Path("stepped").touch()
        time.sleep(0.01)
        return super().step(action)

    def close(self):
        with Path("closed").open("a") as closed:
            closed.write(".")
