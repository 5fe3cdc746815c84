"""Small games with PettingZoo's interfaces. They do not import it, so their tests always run."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(size):
    return spaces.Box(-100.0, 100.0, (size,), np.float32)


class Parallel:
    def observation_space(self, agent):
        return box(2)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.generator = np.random.default_rng(seed)
        self.deal()
        return {a: self.observe(a) for a in self.agents}, {a: self.info(a) for a in self.agents}

    def deal(self):
        pass

    def info(self, agent):
        return {}

    def answer(self, rewards, terminated=(), truncated=()):
        self.agents = [a for a in rewards if a not in (*terminated, *truncated)]
        return (
            {a: self.observe(a) for a in rewards},
            rewards,
            {a: a in terminated for a in rewards},
            {a: a in truncated for a in rewards},
            {a: self.info(a) for a in rewards},
        )


class Solo:
    """A Gymnasium env as a game of one agent."""

    possible_agents = ("only",)

    def __init__(self, name="CartPole-v1"):
        self.inner = gym.make(name, max_episode_steps=17)

    def observation_space(self, agent):
        return self.inner.observation_space

    def action_space(self, agent):
        return self.inner.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["only"]
        return tuple({"only": x} for x in self.inner.reset(seed=seed))

    def step(self, actions):
        result = self.inner.step(actions["only"])
        self.agents = [] if result[2] or result[3] else ["only"]
        return tuple({"only": x} for x in result)


class Shifts(Parallel):
    """Worker 0 is done after 2 steps, 1 is cut after 3, and 2 joins after 2 and stays to the 5th.

    Each sees its number and the time, and earns ten times its number plus the time.
    """

    possible_agents = ("worker_0", "worker_1", "worker_2")

    def deal(self):
        self.agents = ["worker_0", "worker_1"]

    def observe(self, agent):
        return np.float32([int(agent[-1]), self.time])

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        rewards = {a: 10.0 * int(a[-1]) + self.time for a in self.agents}
        rewards |= {"worker_2": 0.0} if self.time == 2 else {}
        terminated = {2: ["worker_0"], 5: ["worker_2"]}.get(self.time, [])
        return self.answer(rewards, terminated, ["worker_1"] * (self.time == 3))


class Unlike(Parallel):
    """Each role has to name its own target. They see different sizes, and have 2 and 4 actions."""

    possible_agents = ("small_0", "large_0", "large_1")

    def __init__(self, boxes=False, render_mode=None):
        self.boxes, self.sizes = boxes, {"small_0": 2, "large_0": 4, "large_1": 4}
        self.metadata = {"render_modes": ["rgb_array"]}

    def observation_space(self, agent):
        return box(self.sizes[agent])

    def action_space(self, agent):
        size = self.sizes[agent]
        return spaces.Box(-size, size, (size,), np.float32) if self.boxes else spaces.Discrete(size)

    def deal(self):
        self.targets = {a: self.generator.integers(size) for a, size in self.sizes.items()}

    def observe(self, agent):
        return np.eye(self.sizes[agent], dtype=np.float32)[self.targets[agent]]

    def state(self):
        return np.float32([*self.targets.values(), self.time])

    def render(self):
        return np.full((32, 32, 3), 50 * self.time, np.uint8)

    def step(self, actions):
        assert all(self.action_space(a).contains(action) for a, action in actions.items())
        named = {a: np.argmax(x) if self.boxes else x for a, x in actions.items()}
        rewards = {a: float(named[a] == self.targets[a]) for a in self.agents}
        self.time += 1
        self.deal()
        return self.answer(rewards, self.agents * (self.time == 5))


class Weather(Parallel):
    """Both agents earn 1 or -1 by the weather, which only `state()` shows."""

    possible_agents = ("farmer_0", "farmer_1")

    def deal(self):
        self.weather = self.generator.choice([-1.0, 1.0])

    def observe(self, agent):
        return np.zeros(2, np.float32)

    def state(self):
        return np.float32([self.weather])

    def step(self, actions):
        return self.answer(dict.fromkeys(self.agents, self.weather), self.agents)


class Stakes(Parallel):
    """Rock, paper, scissors, where rock wins 2. The equilibrium plays paper half of the time."""

    possible_agents = ("player_0", "player_1")
    PAYOFF = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])

    def observe(self, agent):
        return np.zeros(2, np.float32)

    def step(self, actions):
        won = float(self.PAYOFF[actions["player_0"], actions["player_1"]])
        return self.answer({"player_0": won, "player_1": -won}, self.agents)


class Nim:
    """In turns, take 1 to 3 stones. The last stone wins, so leave a multiple of 4.

    With `toll`, a move also costs the other player that much for each stone.
    """

    possible_agents = ("player_0", "player_1")

    def __init__(self, fewest=5, most=11, toll=0.0, mask="info"):
        self.fewest, self.most, self.toll, self.mask_in = fewest, most, toll, mask

    def observation_space(self, agent):
        pile = spaces.Discrete(self.most + 1)
        masked = spaces.Dict({"observation": pile, "action_mask": spaces.MultiBinary(3)})
        return pile if self.mask_in == "info" else masked

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.stones = int(np.random.default_rng(seed).integers(self.fewest, self.most + 1))
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)

    def mask(self):
        return np.int8([take <= self.stones for take in (1, 2, 3)])

    @property
    def infos(self):
        return {
            a: {"action_mask": self.mask()} if self.mask_in == "info" else {} for a in self.agents
        }

    def observe(self, agent):
        masked = {"observation": self.stones, "action_mask": self.mask()}
        return self.stones if self.mask_in == "info" else masked

    def last(self):
        own = self.agent_selection
        reward, ended = self._cumulative_rewards[own], self.terminations[own]
        return self.observe(own), reward, ended, False, self.infos[own]

    def step(self, take):
        mover = self.agent_selection
        other = self.agent_selection = "player_1" if mover == "player_0" else "player_0"
        if self.terminations[mover]:
            assert take is None
            self.agents.remove(mover)
            return
        assert 1 <= take <= min(self.stones, 3)
        self.stones -= int(take)
        won = float(self.stones == 0)
        self._cumulative_rewards[mover] = won
        self._cumulative_rewards[other] -= won + self.toll * int(take)
        self.terminations = dict.fromkeys(self.agents, bool(won))


class Forgetful(Nim):
    """Ends the game without the loser's last turn."""

    def step(self, take):
        super().step(take)
        if self.stones == 0:
            self.agents = []


class Mismatched(Unlike):
    def action_space(self, agent):
        return spaces.Discrete(2) if agent == "small_0" else box(2)


class Blind(Parallel):
    def observe(self, agent):
        return np.zeros(2, np.float32)


class Sides(Blind):
    """Player n is on side `n % sides`. Each gets the number that its side has drawn by chance."""

    def __init__(self, players=4, sides=2, numbers=3):
        self.possible_agents = [f"player_{seat}" for seat in range(players)]
        self.sides, self.numbers = sides, numbers

    def info(self, agent):
        return {"own": self.drawn[int(agent[-1]) % self.sides], "best": max(self.drawn)}

    def deal(self):
        self.drawn = self.generator.integers(self.numbers, size=self.sides).tolist()

    def step(self, actions):
        return self.answer({a: self.info(a)["own"] for a in self.agents}, self.agents)


class Crew(Blind):
    """Hand 0 works 2 steps and succeeds, 1 works 6, and 2 never comes. A step pays and costs 1.

    With `late`, hand 0 gets that reward or cost at the last step.
    """

    possible_agents = ("hand_0", "hand_1", "hand_2")

    def __init__(self, late=None, stays=False, wins="hand_1"):
        self.late, self.stays, self.wins = late, stays, wins

    def deal(self):
        self.agents = ["hand_0", "hand_1"]

    def state_dict(self):
        return {"time": self.time, "agents": self.agents}

    def load_state_dict(self, state):
        self.time, self.agents = state["time"], list(state["agents"])

    def step(self, actions):
        self.time += 1
        working = [a for a, end in (("hand_0", 2), ("hand_1", 6)) if self.time <= end]
        rewards = {a: float(a in working) for a in self.possible_agents}
        infos = {a: {"cost": 1.0, "time": self.time, "success": a == self.wins} for a in working}
        if self.time == 6 and self.late:
            rewards["hand_0"] = float(self.late == "reward")
            infos["hand_0"] = {"cost": float(self.late == "cost")}
        ended = {"hand_0": self.time >= 2, "hand_1": self.time >= 6}
        self.agents = [a for a in ended if self.stays or not ended[a]]
        return {a: self.observe(a) for a in ended}, rewards, ended, {}, infos


class Turns:
    """Player 0 moves twice and leaves, and 1 moves four times. Each pays and costs 1."""

    possible_agents = ("player_0", "player_1")

    def __init__(self, fault=None):
        self.fault = fault

    observation_space, action_space = Parallel.observation_space, Parallel.action_space
    observe = Blind.observe

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict(self.rewards)
        self.moves = {"player_0": 2, "player_1": 4}

    def last(self):
        own = self.agent_selection
        ended = not self.moves[own]
        return self.observe(own), self._cumulative_rewards[own], ended, False, {"cost": 1.0}

    def step(self, action):
        mover = self.agent_selection
        if action is None:
            self.agents.remove(mover)
        else:
            self.moves[mover] -= 1
            if self.fault != "never cleared":
                self._cumulative_rewards[mover] = 0.0
            self.rewards = {a: float(a == mover) for a in self.agents}
            if self.fault == "paid late" and not any(self.moves.values()):
                self.rewards["player_0"] = 5.0
            for agent in self.agents if self.fault != "never added" else ():
                self._cumulative_rewards[agent] += self.rewards[agent]
        self.agent_selection = next((a for a in self.agents if a != mover), mover)


class Crowd:
    """Two agents, each of which sees its own changing number of things."""

    possible_agents = ("a_0", "a_1")

    def observation_space(self, agent):
        return spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.random, self.agents, self.age = np.random.default_rng(seed), ["a_0", "a_1"], 0
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self):
        return {x: self.random.random((self.random.integers(4), 2)) for x in self.possible_agents}

    def step(self, actions):
        self.age += 1
        over = dict.fromkeys(self.agents, self.age == 5)
        self.agents = [] if self.age == 5 else self.agents
        rewards = {agent: float(action) for agent, action in actions.items()}
        return self.observe(), rewards, over, dict.fromkeys(over, False), {x: {} for x in over}
