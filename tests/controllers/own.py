"""A user's controllers, and envs that need them."""

import enum
import threading
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from rltrain.envs.torch_pendulum import TorchPendulum


def swing(obs):
    cos, sin, speed = obs
    if cos > 0.85:
        return np.clip(-10 * np.arctan2(sin, cos) - 2 * speed, -2, 2)
    return np.clip(-speed * (speed**2 / 2 + 15 * (cos - 1)), -2, 2)


def swing_by_state(obs):
    return swing(obs["state"])


class Integrator:
    def reset(self):
        self.total = 0.0

    def act(self, obs):
        self.total += float(obs[1])
        return [np.tanh(self.total)]


class Mood(enum.Enum):
    CALM, WILD = 1, 2


class Intricate:
    """It keeps every kind of state that a resume brings back."""

    def __init__(self):
        self.generator, self.loops, self.mood = np.random.default_rng(3), [Integrator()], Mood.CALM
        self.recent = deque(maxlen=2)

    def reset(self):
        self.loops[0].reset()

    def act(self, obs):
        self.mood = Mood.WILD if self.generator.random() < 0.2 else self.mood
        self.recent.append(self.loops[0].act(obs)[0])
        return np.mean(self.recent) * self.mood.value / 2 + self.generator.uniform(-1, 1)


class Locked(Integrator):
    def __init__(self):
        self.lock = threading.Lock()


class Recalls:
    """For `Cue`."""

    def reset(self):
        self.side = 0

    def act(self, obs):
        self.side = self.side or obs[0]
        return int(self.side > 0)


class Late:
    """Goes wrong at its third step."""

    def reset(self):
        self.age = 0

    def act(self, obs):
        self.age += 1
        return 0.0 if self.age < 3 else self.fault()


class Raises(Late):
    def fault(self):
        return 1 / 0


class NotANumber(Late):
    def fault(self):
        return float("nan")


class TooLong(Late):
    def fault(self):
        return [0, 0]


class Silent(Late):
    def fault(self):
        return None


class TooStrong(Late):
    def fault(self):
        return 99


class Strongest(Late):
    def fault(self):
        return 2


class NeedsAGain:
    def __init__(self, gain):
        self.gain = gain

    def act(self, obs):
        return 0


class NoAct:
    pass


def two_arguments(obs, info):
    return 0


def always_three(obs):
    return 3


def first_allowed(obs, action_mask):
    return int(np.flatnonzero(action_mask)[0]) - 1


def the_hint(obs):
    return obs["hint"]


def the_answer(obs):
    return obs["answer"]


def workshop(obs):
    up = obs["sign"][0] > 0
    assert obs["action_mask"]["tool"].tolist() == [1, 1, 0]
    assert obs["action_mask"]["tool"].dtype == np.int8
    return {"tool": 1 + up, "arm": ([3 if up else 1], [up, not up])}


def perfect_nim(stones, action_mask):
    assert action_mask.tolist() == [take <= stones for take in (1, 2, 3)]
    return stones % 4 or 1


def one_stone(stones):
    return 1


class MovesInTurn:
    """For Nim. It checks that it is asked only at its own turns, in one episode at a time."""

    def __init__(self, agent):
        self.agent, self.generator = agent, np.random.default_rng(0)

    def reset(self):
        self.stones = 99

    def act(self, stones, agent):
        assert 0 < stones <= self.stones - 2
        assert self.agent == agent
        self.stones = stones
        return min(stones, self.generator.integers(1, 4))


def own_target(obs, agent):
    assert len(obs) == {"small": 2, "large": 4}[agent.partition("_")[0]]
    return obs.argmax()


def own_box(obs):
    return obs


LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)


def noughts(obs):
    """Win if one move does, else block, else take any free square."""
    free = np.flatnonzero(obs["action_mask"]).tolist()
    for marks in obs["observation"].reshape(9, 2).T.tolist():  # our own, and then the other's
        for line in LINES:
            left = [square for square in line if not marks[square]]
            if len(left) == 1 and left[0] in free:
                return left[0]
    return np.random.choice(free)


class HiddenSpeed(TorchPendulum):
    """A batched env whose whole state is a key of its own."""

    def __init__(self, num_envs, device, episode_steps=200):
        super().__init__(num_envs, device, episode_steps)
        parts = {"angle": spaces.Box(-1, 1, (2,)), "state": self.single_observation_space}
        self.single_observation_space = spaces.Dict(parts)

    def _observe(self):
        state = super()._observe()
        return {"angle": state[:, :2].clone(), "state": torch.clone(state)}


class Blindfold(gym.ObservationWrapper):
    """The space stays as it is."""

    def observation(self, observation):
        observation[:] = 0
        return observation


class Market(gym.Env):
    """One step. The reward is the action, and the profit peaks at an action of 0."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        info = {"profit": -abs(float(action[0])), "fee": self.reward}
        return np.ones(1, np.float32), self.reward * (2 + float(action[0])), True, False, info
