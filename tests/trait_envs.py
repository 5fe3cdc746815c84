"""Small envs with the traits of real ones. Only one of them imports torch, when it is played."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Walk(gym.Env):
    """Five steps that pay 1 each, and show how many have been taken."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
    age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.float32([0]), {}

    def step(self, action):
        self.age += 1
        return np.float32([self.age]), self.pay(), self.age >= 5, False, {}

    def pay(self):
        return 1.0


class Diary(Walk):
    """Writes an R for each reset and a dot for each step, in a file for each instance."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.file = Path(f"diary-{os.getpid()}-{len(list(Path().glob('diary-*')))}")
        self.file.touch()

    def reset(self, *, seed=None, options=None):
        self.file.write_text(self.file.read_text() + "R")
        return super().reset(seed=seed)

    def step(self, action):
        self.file.write_text(self.file.read_text() + ".")
        return super().step(action)

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


class Days(Walk):
    """Each reset takes the next day, and an episode pays its day's number."""

    def __init__(self):
        self.day = -1

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return super().reset(seed=seed)

    def pay(self):
        return self.day / 5


class SavedDays(Days):
    """Its state leaves the episode to a replay."""

    def state_dict(self):
        return {"day": self.day}

    def load_state_dict(self, state):
        self.day = state["day"]


SIMULATOR = {"time": 0}


class OneSimulator(Walk):
    """All instances of a process share a clock."""

    def reset(self, *, seed=None, options=None):
        self.set_time(0)
        return super().reset(seed=seed)

    def step(self, action):
        self.set_time(self.time() + 1)
        return np.float32([0]), 1.0, self.time() >= 5, False, {}

    def time(self):
        return SIMULATOR["time"]

    def set_time(self, time):
        SIMULATOR["time"] = time


class OneServer(OneSimulator):
    """All instances on the machine share a clock."""

    def time(self):
        return int(Path("clock").read_text())

    def set_time(self, time):
        Path("clock").write_text(str(time))


class Dice(Walk):
    """It shares only a global generator, which is no reason for processes."""

    def pay(self):
        return np.random.random()


class Licensed(Walk):
    """One instance at a time. Its reward depends on its seed and actions."""

    def __init__(self, bonus=0):
        Path("licence").touch(exist_ok=False)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.random() + action, *rest

    def close(self):
        Path("licence").unlink()


class Unlicensed(Licensed):
    def __init__(self):
        pass

    def close(self):
        pass


class Levels(Walk):
    """Its level rises with every eighth episode, and shows only in an episode's last reward."""

    def __init__(self):
        self.level, self.episodes = 1, 0

    def pay(self):
        if self.age < 5:
            return 0.0
        self.episodes += 1
        self.level += self.episodes % 8 == 0
        return float(self.level)


class SavedLevels(Levels):
    def state_dict(self):
        return {"level": self.level, "episodes": self.episodes}

    def load_state_dict(self, state):
        vars(self).update(state)


class Slope(Walk):
    """An episode pays the `slope` that it found at its reset."""

    slope = 0.0

    def reset(self, *, seed=None, options=None):
        self.found = self.slope
        return super().reset(seed=seed)

    def pay(self):
        return self.found / 5


class SeedIsReward(Walk):
    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return super().reset(seed=seed)

    def pay(self):
        return float(self.seed) * (self.age == 5)


class Seedless(Walk):
    def reset(self):
        return super().reset()[0]


class Modernised(gym.Wrapper):
    def reset(self, seed=None):
        return self.env.reset(), {}


def modernised():
    return Modernised(Seedless())


def scaled(kind):
    return getattr(gym.wrappers, kind)(Walk())


class Whitened(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = gym.wrappers.utils.RunningMeanStd(shape=(1,))

    def observation(self, observation):
        self.moments.update(observation[None])
        return observation - self.moments.mean


class Priced(Walk):
    def __init__(self, cost):
        self.cost = cost

    def step(self, action):
        return *super().step(action)[:4], {"cost": self.cost}


class Differentiable(Walk):
    """Everything that it returns is a tensor, with gradients where that can be."""

    observation_space = spaces.Dict(age=Walk.observation_space)

    def reset(self, *, seed=None, options=None):
        return {"age": _tensor(super().reset(seed=seed)[0])}, {}

    def step(self, action):
        obs, reward, ended, *_ = super().step(action)
        info = {"cost": _tensor(2), "depth": _tensor(3)}
        return {"age": _tensor(obs).bfloat16()}, _tensor(reward), _tensor(ended) > 0, False, info


def _tensor(values):
    import torch

    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


class Uneven(Walk):
    """Episodes of `length` steps, cut by time if that is even. It has a cost and a mask."""

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.array([True, False])}

    def step(self, action):
        assert action == self.age % 2
        obs, reward, *_ = super().step(action)
        ended, by_time = self.age == self.length, self.length % 2 == 0
        mask = np.arange(2) == (-1 if ended and not by_time else self.age % 2)
        info = {"cost": 0.5, "action_mask": mask, "is_success": by_time}
        return obs, reward, ended and not by_time, ended and by_time, info


def _uneven(count):
    return [lambda env=env: Uneven(3 + env % 2) for env in range(count)]


def gymnasium_vector(num_envs, mode, kind="sync"):
    mode = gym.vector.AutoresetMode(mode)
    if kind == "piped":
        return gym.vector.AsyncVectorEnv(_uneven(num_envs), False, autoreset_mode=mode)
    env = gym.vector.SyncVectorEnv(_uneven(num_envs), autoreset_mode=mode)
    if kind == "normalized":
        return gym.wrappers.vector.NormalizeReward(env)
    return gym.vector.VectorWrapper(env) if kind == "wrapped" else env


def sb3_vector(n_envs, normalized=False):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = DummyVecEnv(_uneven(n_envs))
    return VecNormalize(env) if normalized else env


def vector_of(num_envs, name, mode):
    return gym.vector.SyncVectorEnv([globals()[name]] * num_envs, autoreset_mode=mode)
