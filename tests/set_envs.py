"""Small envs whose observations hold sets, graphs or a camera's frames."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ITEM = spaces.Box(0, 9, (2,))


class Items(gym.Env):
    """Up to `most` items in any `form`. The one with the largest first number pays 1.

    It raises on the choice of a missing or forbidden item. With `grows_at`, the step of that number
    in an episode has `most + 2` items.
    """

    def __init__(
        self, form="stacked", most=4, fewest=0, masked=False, continuous=False, grows_at=None
    ):
        self.form, self.most, self.fewest = form, most, fewest
        self.masked, self.grows_at = masked, grows_at
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(most)
        kind = spaces.Discrete(3, start=1)
        things = {
            "stacked": {"things": spaces.Sequence(spaces.Dict(at=ITEM, kind=kind), stack=True)},
            "tuple": {"things": spaces.Sequence(spaces.Tuple([ITEM, kind]))},
            "padded": {"things": spaces.Box(0, 9, (most, 2)), "held": spaces.MultiBinary(most)},
            "graph": {"things": spaces.Graph(ITEM, kind)},
        }
        self.observation_space = spaces.Sequence(ITEM)
        if form != "root":
            self.observation_space = spaces.Dict(things[form], own=spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe()

    def observe(self):
        random = self.np_random
        count = int(random.integers(self.fewest, self.most + 1))
        count = self.most + 2 if self.age == self.grows_at else count
        self.at = random.uniform(5, 9, (count, 2)).astype(np.float32)
        kinds = random.integers(1, 4, count)
        self.allowed = (random.random(self.most) < 0.6) | (np.arange(self.most) == 0)
        info = {"action_mask": self.allowed} if self.masked else {}
        obs = {"own": random.random(1, np.float32)}
        if self.form == "root":
            return tuple(self.at), info
        if self.form == "padded":
            padding = np.full((self.most - count, 2), np.nan, np.float32)
            held = (np.arange(self.most) < count).astype(np.int8)
            return obs | {"things": np.concatenate([self.at, padding]), "held": held}, info
        links = random.integers(max(count, 1), size=(count, 2))
        forms = {
            "stacked": {"at": self.at, "kind": kinds},
            "tuple": tuple(zip(self.at, kinds, strict=True)),
            "graph": spaces.GraphInstance(self.at, *((kinds, links) if count else (None, None))),
        }
        return obs | {"things": forms[self.form]}, info

    def step(self, action):
        reward = float(np.sum(action))
        if not np.ndim(action):
            assert action < max(len(self.at), 1)
            assert self.allowed[action] or not self.masked
            reward = float(len(self.at) and action == self.at[:, 0].argmax())
        self.age += 1
        obs, info = self.observe()
        return obs, reward, False, self.age == 10, info | {"cost": float(reward == 0)}


class Unchosen(Items):
    """Its actions are no items, so any of them is allowed."""

    def step(self, action):
        return super().step(np.float32([np.sum(action) % 2]))


def first_is_largest(obs):
    """A controller for the form `stacked`. It gets no padding."""
    at = obs["things"]["at"]
    assert (at >= 5).all()
    return int(at[:, 0].argmax()) if len(at) else 0


class Neighbours(gym.Env):
    """Name the one node that is linked to the marked node."""

    observation_space = spaces.Graph(spaces.Box(0, 1, (1,)), None)
    action_space = spaces.Discrete(6)

    def __init__(self, edges=True):
        self.edges = edges

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        links = self.np_random.permutation(6).reshape(3, 2)
        marked, self.answer = self.np_random.permutation(links[0])
        nodes = np.eye(6, dtype=np.float32)[marked, :, None]
        self.obs = spaces.GraphInstance(nodes, None, links if self.edges else None)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.answer), True, False, {}


class Dot(gym.Env):
    """A dot on a frame of 16 x 16. Push toward its side."""

    observation_space, action_space = (
        spaces.Box(0, 255, (16, 16), np.uint8),
        spaces.Box(-1, 1, (1,)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def observe(self):
        frame, self.side = np.zeros((16, 16), np.uint8), self.np_random.choice([-1, 1])
        row = self.np_random.integers(2, 12)
        frame[row : row + 2, 7 + 4 * self.side : 9 + 4 * self.side] = 255
        return frame

    def step(self, action):
        self.age, reward = self.age + 1, float(action[0] * self.side)
        return self.observe(), reward, False, self.age == 5, {"cost": abs(reward)}
