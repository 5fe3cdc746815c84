"""Batched envs in the forms that simulators have. An observation is the age of its episode."""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode


class Ages:
    """Env i's episodes last `3 + i % 5` steps, and pay i at each."""

    def __init__(self, num_envs, device="cpu", final="final_obs", mode="same", secret=False):
        self.single_observation_space = spaces.Box(0, np.inf, (1,))
        self.single_action_space = spaces.Box(-1, 1, (1,))
        modes = {"same": AutoresetMode.SAME_STEP, "disabled": AutoresetMode.DISABLED}
        self.metadata = {"autoreset_mode": modes[mode], "final_obs": final is not None or secret}
        self.numbers, self._final = torch.arange(num_envs, device=device), final
        self.age, self._resets = torch.zeros(num_envs, device=device), mode == "same"

    def reset(self, seed=None, options=None):
        self.age.masked_fill_(options["reset_mask"], 0) if options else self.age.zero_()
        return self.age[:, None], {}  # its own buffer, as simulators give it

    def step(self, actions):
        self.age += 1
        cut = self.age >= 3 + self.numbers % 5
        info = {"log": {"age": self.age.clone(), "one": 1}, "is_success": self.numbers % 2 == 0}
        if self._resets:
            info |= {self._final: self.age[:, None].clone()} if self._final else {}
            self.age.masked_fill_(cut, 0)
        return self.age[:, None], self.numbers.float(), torch.zeros_like(cut), cut, info


class Levels(Ages):
    """Its reward is its curriculum's counter, which it does not offer to save."""

    def __init__(self, num_envs, device="cpu"):
        super().__init__(num_envs, device)
        self.counter = 0

    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        self.counter += 1
        return obs, torch.full_like(reward, self.counter), *rest


class SavedLevels(Levels):
    def state_dict(self):
        return {"counter": self.counter, "age": self.age}

    def load_state_dict(self, state):
        self.counter = state["counter"]
        self.age.copy_(state["age"])


class LikeRslRl:
    """rsl_rl's protocol in one of its versions, without a reset. It pays its counter."""

    num_actions, max_episode_length = 1, 4

    def __init__(self, num_envs, device, version=6, keeps_time=True):
        self.num_envs, self.device, self.cfg, self._version = num_envs, device, {}, version
        self.episode_length_buf = torch.ones(num_envs, dtype=torch.long)  # in mid-episode
        self.common_step_counter, self._keeps_time = 0, keeps_time

    def get_observations(self):
        age = self.episode_length_buf[:, None].float()
        critic = torch.cat([age, torch.rand_like(age)], 1)
        if self._version == 1:
            return age
        if self._version == 2:
            return age, {"observations": {"critic": critic}}
        return {"policy": age, "critic": critic}

    def step(self, actions):
        self.episode_length_buf += 1
        self.common_step_counter += 1
        cut = (self.episode_length_buf >= self.max_episode_length) & self._keeps_time
        extras = {"time_outs": cut.float(), "log" if self._version > 1 else "episode": {"one": 1.0}}
        if self._version == 6:
            extras["final_obs"] = self.get_observations()
        self.episode_length_buf[cut] = 0
        obs, reward = self.get_observations(), torch.full([self.num_envs], self.common_step_counter)
        if self._version == 1:
            return obs, None, reward, cut.long(), extras
        if self._version == 2:
            return obs[0], reward, cut.long(), extras | obs[1]
        return obs, reward, cut.long(), extras


class WithLevel(LikeRslRl):
    level = 0

    def step(self, actions):
        *results, extras = super().step(actions)
        self.level += 1
        return *results, extras | {"log": {"level": self.level}}

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class Careless(Ages):
    """It resets every env, whatever it is asked, and reports a success only when there is one."""

    def reset(self, seed=None, options=None):
        return super().reset()

    def step(self, actions):
        *results, info = super().step(actions)
        success = results[3] & (self.numbers % 5 == 1)
        return *results, {"final_obs": info.get("final_obs")} | (
            {"success": success} if success.any() else {}
        )


class Doors:
    """One step: in each of 256 rooms, one door pays. In the mirrored room, the other one does."""

    ROOMS = 256

    def __init__(self, num_envs, device):
        self.single_observation_space = spaces.Discrete(self.ROOMS)
        self.single_action_space = spaces.Discrete(2)
        half = np.random.default_rng(0).integers(2, size=self.ROOMS // 2)
        self._paying, self._count = np.concatenate([half, 1 - half[::-1]]), num_envs

    def reset(self, seed):
        self._generator = np.random.default_rng(seed)
        return self._enter(), {}

    def step(self, actions):
        left, ended = self._rooms, np.ones(self._count, bool)
        return self._enter(), actions == self._paying[left], ended, ~ended, {"final_obs": left}

    def _enter(self):
        self._rooms = self._generator.integers(self.ROOMS, size=self._count)
        return self._rooms


def other_side(obs, actions):
    return Doors.ROOMS - 1 - obs, 1 - actions


def left_for_right(obs, actions):
    """Of a pendulum."""
    return torch.cat([obs[:, :1], -obs[:, 1:]], 1), -actions
