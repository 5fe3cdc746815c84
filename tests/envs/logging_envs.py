"""Envs with nested infos. A worker imports this file, so it needs neither torch nor pytest."""

import gymnasium as gym
import numpy as np

SPEEDS = [1.0, 4.0, 2.0, 5.0, 3.0]


class Nested(gym.Env):
    """Five steps. It collides in the second and the fourth, and says nothing of that otherwise."""

    observation_space, action_space = gym.spaces.Box(0, 5, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {"rewards": {"speed": 100.0}, "depth": 100.0}

    def step(self, action):
        self.age += 1
        rewards = {"speed": SPEEDS[self.age - 1]} | ({} if self.age % 2 else {"collision": -1.0})
        found = {"rewards": rewards, "depth": -abs(self.age - 3.0)}
        return np.float32([self.age]), 0.0, self.age == 5, False, found


class Saving(Nested):
    def state_dict(self):
        return {"age": self.age}

    def load_state_dict(self, state):
        self.age = state["age"]


def vector(num_envs, mode):
    return gym.vector.SyncVectorEnv([Nested] * num_envs, autoreset_mode=mode)
