"""Isaac Lab. A process holds one simulator, which has to be launched before its tasks load."""

import functools
from typing import Any

import gymnasium as gym
from torch import Tensor

from rltrain.envs.simulators.interface import Step, action_box, configure, require_task
from rltrain.envs.simulators.on_torch import TorchSimulator, with_horizon
from rltrain.errors import import_extra


def make(
    task: str,
    num_envs: int,
    device: str,
    seed: int,
    clip_actions: float | None = None,
    enable_cameras: bool = False,
    render_mode: str | None = None,
    **changes: Any,
) -> "IsaacLab":
    _launch(device, enable_cameras or bool(render_mode))
    tools = import_extra("isaaclab_tasks.utils", "isaaclab")
    tasks = [name for name, spec in gym.registry.items() if "env_cfg_entry_point" in spec.kwargs]
    require_task(task, tasks, "Isaac Lab")
    config = tools.parse_env_cfg(task, device=device, num_envs=num_envs)
    config.seed = seed
    if hasattr(config, "compute_final_obs"):  # version 2.3 lacks it
        config.compute_final_obs = True
    configure(config, changes)
    return IsaacLab(gym.make(task, cfg=config, render_mode=render_mode).unwrapped, clip_actions)


def adapt(sim: Any, num_envs: int, device: str) -> "IsaacLab":
    return IsaacLab(sim, None)


@functools.cache
def _launch(device: str, cameras: bool) -> Any:
    launcher = import_extra("isaaclab.app", "isaaclab").AppLauncher
    return launcher(headless=True, device=device, enable_cameras=cameras)


class IsaacLab(TorchSimulator):
    def __init__(self, sim: Any, clip_actions: float | None) -> None:
        core = sim.unwrapped
        actions = core.single_action_space
        if clip_actions:
            actions = action_box(actions.shape[0], clip_actions)
        super().__init__(
            core,
            core.single_observation_space,
            actions,
            only_one=True,
            final_obs=getattr(core.cfg, "compute_final_obs", False),
            render_fps=1 / core.step_dt,
        )
        self._wrapped = sim

    def reset_rows(self, seed: int | None, rows: Tensor | None) -> Any:
        return self._wrapped.reset(seed=seed)[0]

    def step_all(self, actions: Tensor) -> Step:
        obs, reward, terminated, truncated, extras = self._wrapped.step(actions)
        return obs, reward, *with_horizon(self.sim.cfg, terminated, truncated), extras
