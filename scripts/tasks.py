"""Small envs for the rows of reproduce.py that need a set, a graph or a camera."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv

_QUESTIONS = 10  # in an episode, so that is the best return


class _Quiz(gym.Env):
    """Each step poses a new question, and pays 1 for one of its right answers."""

    def pose(self) -> tuple[Any, list[int]]:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._left, (obs, self._right) = _QUESTIONS, self.pose()
        return obs, {}

    def step(self, action: Any) -> Any:
        reward = float(action in self._right)
        self._left, (obs, self._right) = self._left - 1, self.pose()
        return obs, reward, not self._left, False, {}


class Jobs(_Quiz):
    """Name the job whose first number is the largest, among `fewest` to `most` of them."""

    def __init__(self, fewest: int = 2, most: int = 8, actions: int | None = None) -> None:
        self._counts = fewest, most + 1
        jobs = spaces.Sequence(spaces.Box(0, 1, (3,)), stack=True)
        self.observation_space = spaces.Dict(jobs=jobs)
        self.action_space = spaces.Discrete(actions or most)

    def pose(self) -> tuple[Any, list[int]]:
        jobs = self.np_random.random((self.np_random.integers(*self._counts), 3), np.float32)
        return {"jobs": jobs}, [int(jobs[:, 0].argmax())]


class Routes(_Quiz):
    """In a random tree, name the next node on the way from a start to a goal 2 or 3 edges away."""

    def __init__(self, edges: bool = True) -> None:
        self._shows_edges = edges
        self.observation_space = spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(1))
        self.action_space = spaces.Discrete(12)

    def pose(self) -> tuple[Any, list[int]]:
        random, count = self.np_random, int(self.np_random.integers(6, 13))
        names = random.permutation(count)  # so that a node's number tells nothing
        links = names[[(node, random.integers(node)) for node in range(1, count)],]
        ways = []
        while not ways:
            ways = [[int(random.integers(count))]]
            for _ in range(random.integers(2, 4)):
                both = (*links.tolist(), *links[:, ::-1].tolist())
                ways = [[*way, b] for way in ways for a, b in both if a == way[-1] and b not in way]
        way, nodes = ways[random.integers(len(ways))], np.zeros((count, 2), np.float32)
        nodes[way[0], 0] = nodes[way[-1], 1] = 1
        links = links if self._shows_edges else links[:0]
        return spaces.GraphInstance(nodes, np.zeros(len(links), int), links), [way[1]]


class PendulumPixels(PendulumEnv):
    """Gymnasium's pendulum, seen only as a grey rod in 32 x 32 pixels.

    As in DrQ's benchmarks, an action lasts several of its 200 steps, whose rewards are summed.
    """

    def __init__(self, repeat: int = 4) -> None:
        super().__init__()
        self._repeat = repeat
        self.observation_space = spaces.Box(0, 255, (32, 32), np.uint8)
        self._up, self._left = np.mgrid[1.25:-1.25:32j, 1.25:-1.25:32j]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._steps = 0
        return self._frame(), {}

    def step(self, u: Any) -> Any:
        reward = sum(PendulumEnv.step(self, u)[1] for _ in range(self._repeat))
        self._steps += self._repeat
        return self._frame(), reward, False, self._steps >= 200, {}

    def _frame(self) -> np.ndarray:
        up, left = np.cos(self.state[0]), np.sin(self.state[0])
        along = (self._up * up + self._left * left).clip(0, 1)
        distance = np.hypot(self._up - along * up, self._left - along * left)
        rod = ((0.14 - distance) / 0.08).clip(0, 1)
        axle = ((0.2 - np.hypot(self._up, self._left)) / 0.08).clip(0, 1)
        return (255 * np.maximum(0.6 * rod, axle)).astype(np.uint8)
