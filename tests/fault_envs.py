"""Small envs that are hard to restore, or that take their worker down."""

import ctypes
import os
import sys
import time
from collections import deque
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces


class Drift(gym.Env):
    """A random walk of 20 steps, which takes `seconds` for each."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(2)

    def __init__(self, seconds=0.0):
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.age = self.draw(), 0
        return np.float32([self.position]), {}

    def draw(self):
        return self.np_random.normal()

    def step(self, action):
        time.sleep(self.seconds)
        self.position, self.age = self.position + 0.1 * self.draw() + action - 0.5, self.age + 1
        return np.float32([self.position]), -abs(self.position), self.age == 20, False, {}


class Unseeded(Drift):
    def draw(self):
        return np.random.normal()


class Curriculum(Drift):
    """Its episodes depend on those before, so only its own state can restore it."""

    def __init__(self, keepsake=False):
        super().__init__()
        self.starts, self.keepsake = deque([np.float32(1)], 3), Path() if keepsake else b""

    def reset(self, *, seed=None, options=None):
        if getattr(self, "age", 0):
            self.starts.append(np.float32(self.position))
        super().reset(seed=seed)
        self.position += np.mean(self.starts)
        return np.float32([self.position]), {}

    def state_dict(self):
        return {key: vars(self)[key] for key in ("starts", "position", "age", "keepsake")}

    def load_state_dict(self, state):
        vars(self).update(state)


class Counted(gym.Wrapper):
    """Its state leaves out the env inside it."""

    count = 0

    def step(self, action):
        self.count += 1
        obs, reward, *rest = self.env.step(action)
        return obs, reward + self.count % 7, *rest

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Reseeding(Unseeded):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)


class Undecided(Drift):
    def step(self, action):
        return *super().step(action)[:4], {"success": None}


class Nosy(Drift):
    """Its info holds the environment variables of its process."""

    def step(self, action):
        return *super().step(action)[:4], dict(os.environ)


class Robot(Drift):
    """Each step leaves a mark."""

    def step(self, action):
        with Path("moves").open("a") as moves:
            moves.write(".")
        return super().step(action)


class Doomed(Drift):
    """Goes wrong at its 40th step."""

    steps = 0

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        self.steps += 1
        if self.steps == 40 and not Path("mended").exists():
            Path("doomed").touch()
            if self.fault == "raise":
                raise ZeroDivisionError("the maze has no exit")
            if self.fault == "die":
                psutil.Process().kill()
            # It hangs in native code that holds the interpreter's lock.
            if sys.platform == "win32":
                ctypes.PyDLL("kernel32").Sleep(600_000)
            ctypes.PyDLL(None).sleep(600)
        return super().step(action)


class Flawed(Drift):
    def __init__(self, flaw):
        super().__init__()
        self.flaw, self.own_generator = flaw, np.random.default_rng(0)

    def draw(self):
        return (self.own_generator if self.flaw == "seed" else self.np_random).normal()

    def step(self, action):
        obs, reward, ended, truncated, _ = super().step(action)
        late = self.age == 15
        return (
            obs + 1000 * (late and self.flaw == "outside"),
            np.nan if late and self.flaw == "undefined" else reward,
            ended and self.flaw != "endless",
            truncated,
            {"height": 1},
        )
