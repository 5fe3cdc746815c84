"""mjlab. It is told not to reset by itself, which shows each episode's true last observation."""

import io
from contextlib import redirect_stdout
from typing import Any

from torch import Tensor

from rltrain.envs.shipped import choose_headless_opengl
from rltrain.envs.simulators.interface import Step, action_box, configure, require_task, space_of
from rltrain.envs.simulators.on_torch import TorchSimulator, with_horizon
from rltrain.envs.vector.columns import copied, with_rows
from rltrain.errors import import_extra


def make(
    task: str,
    num_envs: int,
    device: str,
    seed: int,
    clip_actions: float | None = None,
    render_mode: str | None = None,
    **changes: Any,
) -> "Mjlab":
    choose_headless_opengl()
    warp = import_extra("warp", "mjlab")
    warp.config.log_level = warp.LOG_WARNING  # else a line for each kernel stands among the results
    with redirect_stdout(io.StringIO()):  # it prints pages of tables
        registry = import_extra("mjlab.tasks.registry", "mjlab")
        require_task(task, registry.list_tasks(), "mjlab")
        config = registry.load_env_cfg(task)
        config.scene.num_envs, config.seed = num_envs, seed
        configure(config, changes)
        sim = import_extra("mjlab.envs", "mjlab").ManagerBasedRlEnv(config, device, render_mode)
        return Mjlab(sim, clip_actions)


def adapt(sim: Any, num_envs: int, device: str) -> "Mjlab":
    return Mjlab(sim, None)


class Mjlab(TorchSimulator):
    def __init__(self, sim: Any, clip_actions: float | None) -> None:
        sim.cfg.auto_reset = False
        observations = space_of(sim.observation_manager.compute())
        actions = action_box(sim.action_manager.total_action_dim, clip_actions)
        super().__init__(sim, observations, actions, reset_mask=True, render_fps=1 / sim.step_dt)

    def reset_rows(self, seed: int | None, rows: Tensor | None) -> Any:
        return self.sim.reset(env_ids=rows if rows is None else rows.to(self.sim.device))[0]

    def step_all(self, actions: Tensor) -> Step:
        obs, reward, terminated, truncated, extras = self.sim.step(actions)
        reward, flags = reward.clone(), with_horizon(self.sim.cfg, terminated, truncated)
        info, ended = {"log": dict(extras["log"])}, terminated | truncated
        if len(rows := ended.nonzero()[:, 0]):
            info["final_obs"] = copied(obs)
            first, extras = self.sim.reset(env_ids=rows)
            obs = with_rows(first, info["final_obs"], ended)  # it draws new noise for the others
            info["log"] |= extras["log"]
        return obs, reward, *flags, info
