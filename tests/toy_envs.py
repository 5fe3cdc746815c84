"""Small envs with known answers. Tests name them as `tests/toy_envs.py:Class`, as a user would."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation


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
            if self.fault == "cost":
                return obs, reward, False, False, {"cost": np.nan}
            obs = obs[0] if self.fault == "shape" else obs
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


class Effort(Constant):
    """Like `Constant`, with a continuous action that makes no difference."""

    action_space = spaces.Box(-1, 1, (1,))


class Secret(gym.Env):
    """One step: copy the hint. A large prize on top is known only from `answer`."""

    observation_space = spaces.Dict(hint=spaces.Box(-1, 1, (1,)), answer=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        hint, answer = self.np_random.uniform(-0.8, 0.8, (2, 1)).astype(np.float32)
        self.obs = {"hint": hint, "answer": answer}
        return self.obs, {}

    def step(self, action):
        reward = 3 * self.obs["answer"] - np.abs(action - self.obs["hint"])
        return self.obs, reward, True, False, {}


class Lean(Constant):
    """One step: lean to `side`. The reward is at most `scale`."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, side=1, scale=1.0, discrete=False):
        super().__init__(terminate_after=1)
        self.side, self.scale = side, scale
        if discrete:
            self.action_space = spaces.Discrete(3, start=-1)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.scale * (1 - abs(np.ravel(action)[0] - self.side)), *rest


class Strays(Constant):
    observation_space = spaces.Discrete(3)

    def observe(self):
        return self.age


class Hoarder(Constant):
    def __init__(self, goals):
        goals.append(0)
        super().__init__(reward=len(goals), terminate_after=1)


class SlowToEvaluate(Constant):
    """With `endless`, it says that it has been stepped."""

    def __init__(self, endless=False):
        super().__init__(terminate_after=None if endless else 2)

    def step(self, action):
        if self.terminate_after is None:
            Path("evaluating").touch()
        return super().step(action)


def gymnasium_vector(num_envs, mode="SameStep", declared=True, final_obs=True):
    makers = [lambda: TransformObservation(TimeLimit(Counter(), 3), np.copy, None)] * num_envs
    env = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode(mode))
    if not final_obs:
        step = env.step
        env.step = lambda actions: (*step(actions)[:4], {})
    names = "reset", "step", "single_observation_space", "single_action_space"
    return env if declared else SimpleNamespace(**{name: getattr(env, name) for name in names})


def short_cartpole(limit=7):
    return gym.make("CartPole-v1", max_episode_steps=limit)
