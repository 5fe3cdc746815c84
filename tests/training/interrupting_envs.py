"""Envs that ask for a stop, or hang, at a moment that a test chooses."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Signalling(gym.Env):
    """At its step number `at`, it sends the signal that the file `signal` names to its process.

    Its rewards come from NumPy's global generator, so every step that it takes leaves a trace.
    """

    observation_space, action_space = spaces.Box(0, 5, (1,)), spaces.Discrete(2)

    def __init__(self, at=0):
        self.at, self.steps, self.age = at, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        if self.steps == self.at and Path("signal").exists():
            signal.raise_signal(signal.Signals[Path("signal").read_text()])
        return np.float32([self.age]), np.random.random() + action, self.age == 5, False, {}

    def state_dict(self):
        return {"age": self.age}

    def load_state_dict(self, state):
        self.age = state["age"]


class SignallingInAll(Signalling):
    """Counts the steps of all instances that have an `at`, since evaluations get new envs."""

    def step(self, action):
        if self.at and Path("signal").exists():
            with Path("steps").open("ab") as steps:
                steps.write(b".")
            self.steps = Path("steps").stat().st_size - 1
        return super().step(action)


class Stuck(Signalling):
    """Hangs in the method `where` after its 40th step, having asked for a stop."""

    def __init__(self, where, trainer=None):
        super().__init__()
        self.where, self.trainer = where, trainer

    def hang_in(self, method):
        if method == self.where and self.steps >= 40 and not Path("hung").exists():
            Path("hung").touch()
            os.kill(self.trainer, signal.SIGTERM) if self.trainer else Path("run/stop").touch()
            for _ in range(6000):
                time.sleep(0.01)

    def step(self, action):
        self.hang_in("step")
        return super().step(action)

    def state_dict(self):
        self.hang_in("state_dict")
        return super().state_dict()
