"""Robots that pay the curriculum's counter, and move to harder terrain at every reset."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch

alive = []


class Terrain:
    def __init__(self, count):
        self.terrain_levels = torch.zeros(count, dtype=torch.long)

    def update_env_origins(self, env_ids, move_up, move_down):
        self.terrain_levels[env_ids] += 1


class ManagerBasedRLEnv(gym.Env):
    metadata = {"render_modes": [None, "human", "rgb_array"]}  # noqa: RUF012
    step_dt = 0.02

    def __init__(self, cfg, render_mode=None, **kwargs):
        if alive:
            raise RuntimeError("Simulation context already exists. Cannot create a new one.")
        alive.append(self)
        self.cfg, self.num_envs, self.common_step_counter = cfg, cfg.scene.num_envs, 0
        self.max_episode_length = round(cfg.episode_length_s / self.step_dt)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.scene, self.extras = SimpleNamespace(terrain=Terrain(self.num_envs)), {}
        groups = {"policy": 1, "critic": 2}
        self.single_observation_space = gym.spaces.Dict(
            {name: gym.spaces.Box(-np.inf, np.inf, (size,)) for name, size in groups.items()}
        )
        self.single_action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space, self.action_space = (
            gym.vector.utils.batch_space(space, self.num_envs)
            for space in (self.single_observation_space, self.single_action_space)
        )

    def reset(self, seed=None, env_ids=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        self._reset_idx(torch.arange(self.num_envs))
        return self._observe(), self.extras

    def step(self, action):
        self.episode_length_buf += 1
        self.common_step_counter += 1
        time_outs = self.episode_length_buf >= self.max_episode_length
        if time_outs.any():
            if getattr(self.cfg, "compute_final_obs", False):
                self.extras["final_obs"] = self._observe()
            self._reset_idx(time_outs.nonzero()[:, 0])
        reward = torch.full([self.num_envs], self.cfg.rewards.alive.weight)
        reward *= self.common_step_counter
        reward += self.cfg.rewards.terrain.weight * torch.arange(self.num_envs)
        return self._observe(), reward, torch.zeros_like(time_outs), time_outs, self.extras

    def close(self):
        alive.clear()

    def _reset_idx(self, env_ids):
        terrain = self.scene.terrain
        terrain.update_env_origins(env_ids, True, False)
        self.extras["log"] = {"Curriculum/terrain_levels": terrain.terrain_levels.float().mean()}
        self.episode_length_buf[env_ids] = 0
        if len(env_ids) == self.num_envs:  # as its Anymal-C task does
            self.episode_length_buf[:] = torch.randint(self.max_episode_length, [self.num_envs])

    def _observe(self):
        age = self.episode_length_buf[:, None].float()
        return {"policy": age, "critic": torch.cat([age, torch.rand_like(age)], 1)}
