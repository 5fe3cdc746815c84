"""Small envs for goals, quantiles, off-policy cost limits and smooth noise."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Bits(gym.Env):
    """Flip bits, one a step, until they equal the goal. Flipping the first one costs 1.

    With `masked`, the bit that was just flipped may not be flipped again.
    """

    def __init__(self, size=12, continuous=False, masked=False, fee=0.0):
        row = spaces.MultiBinary(size)
        self.observation_space = spaces.Dict(achieved_goal=row, desired_goal=row)
        self.action_space = spaces.Box(-1, 1, (size,)) if continuous else spaces.Discrete(size)
        self.size, self.masked, self.fee = size, masked, fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.age, self.last = 0, None
        return self.observe()

    def observe(self):
        info = {"action_mask": np.arange(self.size) != self.last} if self.masked else {}
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}, info

    def step(self, action):
        bit = np.argmax(action) if np.ndim(action) else action
        assert not (self.masked and bit == self.last)
        self.bits[bit] ^= 1
        self.age, self.last = self.age + 1, bit
        obs, info = self.observe()
        reward = self.compute_reward(self.bits, self.goal, {}) - self.fee
        done = self.compute_terminated(self.bits, self.goal, {})
        info |= {"is_success": done, "cost": float(bit == 0)}
        return obs, reward, done, self.age == self.size, info

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(-1).astype(float)

    def compute_terminated(self, achieved, desired, info):
        """For one row only, as in gymnasium-robotics' mazes."""
        return bool((achieved == desired).all())


class NeedsInfo(Bits):
    def compute_reward(self, achieved, desired, info):
        return -info["effort"]


class Bandit(gym.Env):
    """One step. Each arm pays its prize, the last only with the `chance`. Some may be `closed`."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, prizes=(10,), chance=1.0, closed=()):
        self.action_space, self.prizes = spaces.Discrete(len(prizes)), prizes
        self.chance, self.closed = chance, closed
        if closed:
            self.action_masks = lambda: [arm not in closed for arm in range(len(prizes))]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action not in self.closed
        pays = action < len(self.prizes) - 1 or self.np_random.random() < self.chance
        return np.ones(1, np.float32), self.prizes[action] * pays, True, False, {}


class Throttle(gym.Env):
    """Ten steps at a speed from 0 to 1. Each pays `2 * speed - speed^2`, and costs its speed.

    Under a limit of 3, the best speed is 0.3, which returns 5.1.
    """

    observation_space = action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age, speed = self.age + 1, float(action[0])
        obs = np.float32([self.age / 10])
        return obs, 2 * speed - speed**2, self.age == 10, False, {"cost": speed}


class Corridor(gym.Env):
    """A prize lies 25 full strides away, and an episode has 40 steps."""

    observation_space, action_space = spaces.Box(-2, 2, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = np.zeros(1, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.age = self.place + action / 25, self.age + 1
        found = bool(self.place[0] >= 1)
        return self.place, float(found), found, self.age == 40, {}
