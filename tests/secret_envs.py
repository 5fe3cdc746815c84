"""An env, a wrapper and a tracker that each need a made-up key."""

import json
import os

import gymnasium as gym
import numpy as np

KEY = "made-up-Key-4f1e"


def admit(key):
    if key != os.environ.get("EXPECTED", KEY):
        raise PermissionError(f"401 for {key!r}")


class Locked(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)

    def __init__(self, api_key=KEY, login=KEY, pay=1.0, fails_at=None, note=None):
        admit(api_key)
        admit(login)
        self.pay, self.fails_at = pay, fails_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time += 1
        if self.time == self.fails_at:
            raise ConnectionError(f"no answer from sim?k={KEY}")
        return np.zeros(2, np.float32), self.pay, self.time == 4, False, {}


class Metered(gym.Wrapper):
    def __init__(self, env, token):
        admit(token)
        super().__init__(env)


class Dashboard:
    def __init__(self, run, password, fails=False):
        admit(password)
        if fails:
            raise ConnectionError(f"cannot log in with {password}")
        (run.folder / "dashboard.json").write_text(json.dumps(run.config), encoding="utf-8")

    def log(self, step, metrics):
        pass
