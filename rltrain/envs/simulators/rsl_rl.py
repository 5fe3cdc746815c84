"""Any object with rsl_rl's `VecEnv` protocol: no spaces, one flag for both ends, maybe no reset."""

from typing import Any

import torch
from torch import Tensor

from rltrain.envs.simulators.interface import Step, action_box, space_of
from rltrain.envs.simulators.on_torch import TorchSimulator
from rltrain.envs.vector.columns import FINAL_OBS
from rltrain.errors import BadInput


def adapt(sim: Any, num_envs: int, device: str) -> "VecEnv":
    return VecEnv(sim)


class VecEnv(TorchSimulator):
    def __init__(self, sim: Any) -> None:
        self.sim = sim
        observations, actions = space_of(self._observe()), action_box(sim.num_actions, None)
        super().__init__(sim, observations, actions, final_obs=False)

    def reset_rows(self, seed: int | None, rows: Tensor | None) -> Any:
        sim = self.sim
        if hasattr(sim, "reset"):
            sim.reset()
            return self._observe()
        counter = getattr(self.core, "common_step_counter", None)
        sim.episode_length_buf[:] = sim.max_episode_length  # so the next step ends every episode
        actions = torch.zeros(sim.num_envs, sim.num_actions, device=sim.device)
        obs, _, terminated, truncated, _ = self.step_all(actions)
        if isinstance(counter, int):  # that step is ours
            self.core.common_step_counter = counter
        if not (terminated | truncated).all():
            raise BadInput(
                "The VecEnv does not end an episode when its episode_length_buf reaches "
                "max_episode_length, so it cannot be started anew. Give it a method reset()."
            )
        return obs

    def step_all(self, actions: Tensor) -> Step:
        obs, *privileged, reward, dones, extras = self.sim.step(actions)
        ended = dones.bool()
        truncated = ended & extras["time_outs"].bool() if "time_outs" in extras else ended & False
        info = {"log": extras.get("episode", {})} | dict(extras)
        for name in info.keys() & set(FINAL_OBS):
            info[name] = _groups(info[name])
        obs = _groups(obs, privileged[0] if privileged else _critic_in(extras))
        return obs, reward, ended & ~truncated, truncated, info

    def _observe(self) -> dict[str, Any]:
        obs = self.sim.get_observations()
        if isinstance(obs, tuple):  # as in version 2
            return _groups(obs[0], _critic_in(obs[1]))
        return _groups(obs, getattr(self.sim, "get_privileged_observations", lambda: None)())


def _groups(obs: Any, critic: Tensor | None = None) -> Any:
    """Observations by group. Before version 3 they were a tensor, with the critic's beside it."""
    if not isinstance(obs, Tensor):
        return obs
    return {"policy": obs} | ({} if critic is None else {"critic": critic})


def _critic_in(extras: Any) -> Tensor | None:
    return extras.get("observations", {}).get("critic")
