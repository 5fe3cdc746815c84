"""Small envs with known answers. Tests name them as `tests/toy_envs.py:Class`, as a user would."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Constant(gym.Env):
    """The same observation and reward at every step."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, reward=1.0, terminate_after=None):
        self.reward, self.terminate_after = reward, terminate_after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def observe(self):
        return np.ones(1, np.float32)

    def step(self, action):
        self.age += 1
        return self.observe(), self.reward, self.age == self.terminate_after, False, {}


class Counter(Constant):
    """Observes its age, in a buffer that it reuses."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, terminate_after=None):
        super().__init__(terminate_after=terminate_after)
        self.buffer = np.zeros(1, np.float32)

    def observe(self):
        self.buffer[0] = self.age
        return self.buffer


class Faulty(Constant):
    """Goes wrong at its `at`-th step."""

    def __init__(self, fault, at=1):
        super().__init__(terminate_after=5)
        self.fault, self.steps_left = fault, at
        if fault == "init":
            raise ZeroDivisionError("the maze has no exit")

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0:
            if self.fault == "step":
                raise ZeroDivisionError("the maze has no exit")
            if self.fault == "old_api":
                return obs, reward, False, {}
            obs = obs * np.nan if self.fault == "obs" else obs
            reward = np.inf if self.fault == "reward" else reward
        return obs, reward, *rest


class Reporter(Constant):
    """Episodes of three steps that report costs, a success and a note."""

    def __init__(self, note="fine"):
        super().__init__(terminate_after=3)
        self.note = note

    def step(self, action):
        print("the env's own chatter")
        *result, _ = super().step(action)
        info = {"cost": [0, 0.5, 0.25][self.age - 1], "is_success": np.True_, "note": self.note}
        return *result, info | {"depth": np.float32(2.5)}


class Signpost(gym.Env):
    """One step: the right door is the sign, flipped if the nested dial is high."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, offset=0.0):
        self.offset = offset
        dial = spaces.Box(offset - 1, offset + 1, (), np.float64)
        self.observation_space = spaces.Dict(
            sign=spaces.Discrete(3, start=5), panel=spaces.Dict(dial=dial), hint=spaces.Text(5)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.dial = self.np_random.integers(3), self.np_random.choice([-1.0, 1.0])
        dial = np.array(self.offset + self.dial)
        self.obs = {"sign": self.sign + 5, "panel": {"dial": dial}, "hint": "go"}
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.obs, float(action == (self.sign - 1) * -self.dial), True, False, {}


class Reach(gym.Env):
    """One step: move two joints with ranges of their own to the observed share of each."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Box(np.array([[0.0, -30.0]]), np.array([[3.0, 0.1]]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(0.1, 0.9, 2).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        space = self.action_space
        assert space.contains(action), action
        assert action.dtype == space.dtype
        share = (action - space.low) / (space.high - space.low)
        return self.goal, -float(np.abs(share - self.goal).mean()), True, False, {}


class Unbounded(Constant):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


def short_cartpole(limit=7):
    return gym.make("CartPole-v1", max_episode_steps=limit)
