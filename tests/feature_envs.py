"""Small envs for memory, constraints, masks and every kind of space."""

from copy import deepcopy
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PARTS = {
    "vector": spaces.Box(-1, 1, (3,)),
    "image": spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "screen": spaces.Box(0, 255, (1, 40, 36), np.uint8),
    "grid": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]),
    "bits": spaces.MultiBinary([2, 2]),
    "choice": spaces.Discrete(3, start=2),
    "pair": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (2,), np.int32)]),
    "things": spaces.Sequence(spaces.Dict(at=spaces.Box(0, 9, (2,)), kind=spaces.Discrete(2))),
    "graph": spaces.Graph(spaces.Box(0, 9, (2,)), spaces.Discrete(2)),
    "secret": spaces.Box(-1, 1, (2,)),
}
ACTIONS = {
    "discrete": (spaces.Discrete(4, start=-1), [4]),
    "multi": (
        spaces.MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[1, 0], [0, -1]]),
        [2, 3, 4, 2],
    ),
    "binary": (spaces.MultiBinary([1, 3]), [2, 2, 2]),
    "box": (spaces.Box(np.float32([0, -3]), np.float32([3, 1])), []),
}


class Mixed(gym.Env):
    """Random observations of any `parts`. It raises on an action that its space or mask forbids."""

    def __init__(self, parts=("vector",), actions="discrete", mask="none"):
        self.action_space, self.sizes = ACTIONS[actions]
        self.where, self.parts = mask, spaces.Dict({name: deepcopy(PARTS[name]) for name in parts})
        self.observation_space = self.parts
        if mask == "obs":
            mask_space = spaces.MultiBinary(sum(self.sizes))
            self.observation_space = spaces.Dict({**self.parts, "action_mask": mask_space})
        if mask == "method":
            self.action_masks = lambda: np.concatenate(self.allowed)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.parts.seed(int(self.np_random.integers(2**31)))
        self.age = 0
        return self.observe()

    def observe(self):
        random = self.np_random
        self.allowed = [
            (random.random(n) < 0.5) | (np.arange(n) == random.integers(n)) for n in self.sizes
        ]
        obs, info = self.parts.sample(), {}
        if "things" in obs:
            obs["things"] = obs["things"][:4]
        if "graph" in obs:
            obs["graph"] = self.parts["graph"].sample(num_nodes=3, num_edges=random.integers(1, 5))
        if self.where in ("obs", "info"):
            (obs if self.where == "obs" else info)["action_mask"] = np.concatenate(
                self.allowed
            ).astype(np.int8)
        return obs, info

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action.dtype == self.action_space.dtype
        if self.where != "none":
            choices = np.ravel(action - getattr(self.action_space, "start", 0))
            assert all(own[choice] for own, choice in zip(self.allowed, choices, strict=True))
        self.age += 1
        effort, (obs, info) = float(np.sum(action)), self.observe()
        ended = self.np_random.random() < 0.1
        return obs, np.sin(effort), ended, self.age == 7, info | {"cost": float(effort > 1)}


class Cue(gym.Env):
    """A side is shown once, and asked for after a wait. A right answer pays 1.

    With `bribe`, each waiting step also pays for the side +1, at a cost of 1.
    """

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, wait=3, continuous=False, bribe=0.0):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.wait, self.bribe = wait, bribe

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.age = self.np_random.choice([-1, 1]), 0
        return np.float32([self.side, 0]), {}

    def step(self, action):
        side = 1 if np.ravel(action)[0] > 0 else -1
        self.age += 1
        if self.age > self.wait:
            return np.zeros(2, np.float32), float(side == self.side), True, False, {"cost": 0}
        cost = float(side == 1 and self.bribe > 0)
        return (
            np.float32([0, self.age == self.wait]),
            self.bribe * cost,
            False,
            False,
            {"cost": cost},
        )


class Toll(gym.Env):
    """Ten steps. The fast road pays 1 and costs 1; the slow one pays a half for free."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, length=10, six_values=False):
        self.length, self.six_values = length, six_values

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        obs, reward, ended = (
            np.float32([self.age / self.length]),
            0.5 + 0.5 * action,
            self.age == self.length,
        )
        if self.six_values:
            return obs, reward, int(action), ended, False, {}
        return obs, reward, ended, False, {"cost": int(action)}


class Spot(gym.Env):
    """One step: say which side of the image is bright."""

    def __init__(self, shape=(7, 7, 3), continuous=False):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image, self.side = (
            np.zeros(self.observation_space.shape, np.uint8),
            self.np_random.integers(2),
        )
        third = self.image.shape[1] // 3
        self.image[:, slice(-third, None) if self.side else slice(third)] = 255
        return self.image, {}

    def step(self, action):
        reward = action[0] * (2 * self.side - 1) if np.ndim(action) else action == self.side
        return self.image, float(reward), True, False, {}


class Lock(gym.Env):
    """One step: set each dial of a MultiDiscrete or MultiBinary action to the observed code."""

    def __init__(self, actions):
        self.observation_space = self.action_space = ACTIONS[actions][0]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.code = self.observation_space.sample()
        return self.code, {}

    def step(self, action):
        return self.code, float(np.mean(action == self.code)), True, False, {}


class Stuck(Toll):
    def action_masks(self):
        return [self.age < 3] * 2


class OldReset(Toll):
    def reset(self):
        return np.zeros(1, np.float32)


class Painted(Toll):
    """Its picture is tiny, has odd sides, and brightens with each step."""

    metadata: ClassVar = {"render_modes": ["rgb_array", "human"], "render_fps": 10}

    def __init__(self, render_mode=None, blank=False, length=10):
        super().__init__(length)
        self.render_mode, self.blank = render_mode, blank

    def step(self, action):
        if self.render_mode == "human":
            print("shown")
        return super().step(action)

    def render(self):
        return None if self.blank else np.full((5, 7, 3), 20 * self.age, np.uint8)


class Corridor(gym.Env):
    """Only its far end pays. Of the two actions, one goes on and one goes two cells back."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=20, limit=40, alternates=True, wage=0.0):
        self.observation_space = spaces.Discrete(length + 1)
        self.length, self.limit, self.alternates, self.wage = length, limit, alternates, wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.age = 0
        return 0, {}

    def step(self, action):
        onward = self.cell % 2 if self.alternates else 1
        self.cell, self.age = (
            self.cell + 1 if action == onward else max(self.cell - 2, 0),
            self.age + 1,
        )
        arrived = self.cell == self.length
        return self.cell, arrived + self.wage, arrived, self.age == self.limit, {}
