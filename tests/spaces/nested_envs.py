"""Envs whose actions are a Dict or a Tuple."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ALLOWED_TOOLS = np.array([1, 1, 0], np.int8)


class Workshop(gym.Env):
    """Each part of the action earns 1 for its own target, which follows the sign that is shown.

    Tool 3 would earn the most, but the mask forbids it.
    """

    def __init__(self, mask="info"):
        arm = spaces.Tuple((spaces.Box(0, 4, (1,), np.float64), spaces.MultiBinary(2)))
        # Not in alphabetical order, which a mask's own Dict would be.
        self.action_space = spaces.Dict([("tool", spaces.Discrete(3, start=1)), ("arm", arm)])
        self.observation_space, self.mask = spaces.Box(-1, 1, (1,)), mask
        if mask == "observation":
            parts = {"tool": spaces.MultiBinary(3), "arm": spaces.Dict({1: spaces.MultiBinary(4)})}
            self.observation_space = spaces.Dict(
                {"sign": self.observation_space, "action_mask": spaces.Dict(parts)}
            )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert action in self.action_space, action
        tool, (reach, switches) = action["tool"], action["arm"]
        assert self.mask == "none" or tool != 3
        up = self.sign > 0
        reward = (2 if tool == 3 else tool == 1 + up) + np.mean(switches == [up, not up])
        reward += 1 - abs(reach[0] - (3 if up else 1)) / 2
        self.steps += 1
        obs, info = self.show()
        return obs, float(reward), False, self.steps == 5, info

    def show(self):
        self.sign = self.np_random.choice([-1, 1])
        obs = np.float32([self.sign])
        if self.mask == "observation":
            mask = {"tool": ALLOWED_TOOLS, "arm": {1: np.ones(4, np.int8)}}
            return {"sign": obs, "action_mask": mask}, {}
        masks = {"info": {"tool": ALLOWED_TOOLS}, "short": {"tool": [1]}, "typo": {"tol": [1]}}
        return obs, {"action_mask": masks[self.mask]} if self.mask in masks else {}


class Valves(gym.Env):
    """Boxes alone, one of them of whole numbers. The best return is 0."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Tuple(
        (spaces.Box(-2, 2, (2, 1)), spaces.Dict({"turns": spaces.Box(0, 4, (), np.int64)}))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space, action
        error = np.abs(action[0] - [[1], [-1]]).sum() + abs(action[1]["turns"] - 3)
        return np.zeros(1, np.float32), -float(error), True, False, {}


def workshops(num_envs):
    mode = gym.vector.AutoresetMode.SAME_STEP
    return gym.vector.SyncVectorEnv(
        [lambda: Workshop("observation")] * num_envs, autoreset_mode=mode
    )
