"""Envs that fail once at a known step, as a simulator does that drops its connection."""

import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from tests.game_envs import Shifts


def is_first(name):
    """True for one caller, over all processes."""
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def fail(fault):
    if fault == "raise":
        raise ConnectionResetError("the simulator went away")
    if fault == "exit":
        sys.exit(0)
    if fault == "orphan" and not os.fork():  # its child keeps the worker's pipes open
        time.sleep(100)
    if fault in ("die", "orphan"):
        os._exit(3)
    while fault == "hang":  # and tries again whatever it meets
        try:
            time.sleep(100)
        except Exception:
            continue
    return np.nan


class Clock(gym.Env):
    """Ten steps that pay 1. It shows the age of its episode, and a number that is the episode's.

    One instance with `fault` fails at its step number `at`. While the file `down` has lines, each
    try to make it takes one away and fails.
    """

    observation_space, action_space = gym.spaces.Box(0, 10, (2,)), gym.spaces.Discrete(2)

    def __init__(self, fault=None, at=25):
        self.fault, self.at, self.steps = fault, at, 0
        if Path("failed").exists() and Path("down").exists():
            Path("down").unlink()
            raise ConnectionRefusedError("the simulator is not back yet")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.name = 0, self.np_random.random()
        return np.float32([0, self.name]), {}

    def step(self, action):
        self.age, self.steps, reward = self.age + 1, self.steps + 1, 1.0
        if self.fault and self.steps == self.at and is_first("failed"):
            if self.fault == "blind":
                return np.float32([np.nan, 0]), 1.0, False, False, {}
            reward = fail(self.fault)
        return np.float32([self.age, self.name]), reward, self.age == 10, False, {}


class Clocks:
    """A batched env of them. Row 1 shows NaN from the 25th step on, until it is reset."""

    single_observation_space, single_action_space = Clock.observation_space, Clock.action_space

    def __init__(self, num_envs, resets_rows=True):
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "reset_mask": resets_rows}
        self.obs, self.steps = np.zeros((num_envs, 2), np.float32), 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator, self.steps = np.random.default_rng(seed), 0
        rows = options["reset_mask"] if options else np.ones(len(self.obs), bool)
        self.obs[rows, 0], self.obs[rows, 1] = 0, self.generator.random(rows.sum())
        return self.obs, {}

    def step(self, actions):
        self.steps += 1
        self.obs[:, 0] += 1
        if self.steps == 25:
            self.obs[1, 1] = np.nan
        last, ended = self.obs.copy(), self.obs[:, 0] == 10
        self.reset(options={"reset_mask": ended})
        return self.obs, np.ones(len(last)), ended, np.zeros_like(ended), {"final_obs": last}


class BrokenShifts(Shifts):
    steps = 0

    def step(self, actions):
        self.steps += 1
        if self.steps == 21 and is_first("failed"):
            fail("raise")
        return super().step(actions)


class FailsOnce(gym.Wrapper):
    def step(self, action):
        return fail("raise") if is_first("failed") else self.env.step(action)


class Levels(Clock):
    """Counts its episodes in a state of its own. If `unlucky`, a quarter of seeds fail instead."""

    level, speed = 0, 0.0

    def __init__(self, fault=None, at=25, unlucky=False):
        super().__init__(fault, at)
        self.unlucky = unlucky

    def reset(self, *, seed=None, options=None):
        self.level += not self.unlucky
        return super().reset(seed=seed)

    def step(self, action):
        if self.unlucky and self.name < 0.25 and self.age == 6:
            fail("raise")
        return *super().step(action)[:4], {"level": self.level, "speed": self.speed}

    def state_dict(self):
        return {name: getattr(self, name) for name in ("level", "age", "name", "steps", "speed")}

    def load_state_dict(self, state):
        vars(self).update(state)
