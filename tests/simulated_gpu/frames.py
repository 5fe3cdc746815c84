"""An env with frames of Atari's size, which needs no emulator."""

import gymnasium as gym
import numpy as np


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (84, 84, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((84, 84, 1), np.uint8), {}

    def step(self, action):
        return np.zeros((84, 84, 1), np.uint8), 0.0, True, False, {}
