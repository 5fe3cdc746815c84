"""ManiSkill. On a GPU one scene holds all envs, and on a CPU each env is a scene of its own."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rltrain.envs.simulators.interface import Step, require_task, space_of
from rltrain.envs.simulators.on_torch import TorchSimulator
from rltrain.envs.vector.columns import copied, mapped, with_rows
from rltrain.errors import BadInput, import_extra, suggest


def make(
    task: str,
    num_envs: int,
    device: str,
    seed: int,
    ignore_terminations: bool = False,
    **changes: Any,
) -> "ManiSkill":
    import_extra("mani_skill.envs", "maniskill")
    tasks = import_extra("mani_skill.utils.registration", "maniskill").REGISTERED_ENVS
    require_task(task, tasks, "ManiSkill")
    known = {"max_episode_steps"}
    known.update(*(inspect.signature(kind.__init__).parameters for kind in tasks[task].cls.__mro__))
    for key in changes.keys() - known:
        raise BadInput(f"{task} takes no env.kwargs.{key}. {suggest(key, known)}")
    on_a_gpu = device.startswith("cuda")
    settings: dict[str, Any] = {
        "sim_backend": "physx_cuda" + device[4:] if on_a_gpu else "physx_cpu"
    }
    if changes.get("obs_mode", "state").startswith("state") and not changes.get("render_mode"):
        settings["render_backend"] = "none"
    elif not on_a_gpu:
        settings["render_backend"] = "cpu"
    sizes = [num_envs] if on_a_gpu else [1] * num_envs
    try:
        scenes = [gym.make(task, num_envs=size, **settings | changes) for size in sizes]
    except RuntimeError as error:
        if "rendering device" not in str(error):
            raise
        raise BadInput(
            f"{task} needs a Vulkan driver, even if nothing is rendered. Without a GPU, install a "
            "recent lavapipe, such as conda-forge's mesa-lavapipe, and set VK_ICD_FILENAMES to its "
            "lvp_icd.*.json."
        ) from None
    return ManiSkill(scenes, ignore_terminations)


def adapt(sim: Any, num_envs: int, device: str) -> "ManiSkill":
    if hasattr(sim, "ignore_terminations"):  # its vector wrapper, whose work is done here
        return ManiSkill([sim._env], sim.ignore_terminations)
    return ManiSkill([sim], False)


class ManiSkill(TorchSimulator):
    """A success ends an episode as a time limit does, as in ManiSkill's own PPO.

    Were it a termination, a policy would gain by staying just short of it, for the dense reward.
    """

    def __init__(self, scenes: list[Any], ignore_terminations: bool) -> None:
        self._scenes, self._ignores_terminations = scenes, ignore_terminations
        self._size, core = scenes[0].unwrapped.num_envs, scenes[0].unwrapped
        super().__init__(
            scenes[0],
            space_of(scenes[0].reset()[0]),
            core.single_action_space,
            # A scene that is built anew for each episode may hold other objects after a resume.
            whole_state=not core.reconfiguration_freq,
            doubt="ManiSkill's state leaves out its solver's contacts and its controllers' targets",
            reset_mask=True,
            render_fps=core.control_freq,
        )

    def reset_rows(self, seed: int | None, rows: Tensor | None) -> Any:
        if rows is not None:
            return self._restart(torch.isin(torch.arange(len(self._scenes) * self._size), rows))
        starts = np.random.SeedSequence(seed).generate_state(len(self._scenes) * self._size)
        own = zip(self._scenes, starts.reshape(-1, self._size) // 2, strict=True)
        self._obs = _joined([scene.reset(seed=seeds.tolist())[0] for scene, seeds in own])
        return self._obs

    def step_all(self, actions: Tensor) -> Step:
        own = zip(self._scenes, actions.split(self._size), strict=True)
        results = zip(*(scene.step(rows) for scene, rows in own), strict=True)
        self._obs, reward, ends, timed_out, info = map(_joined, results)
        ends = ends & (not self._ignores_terminations)
        terminated = ends & ~info["success"] if "success" in info else ends
        info["final_obs"], ended = self._obs, ends | timed_out
        return self._restart(ended), reward, terminated, ended & ~terminated, info

    def stagger(self, shares: np.ndarray) -> None:
        tools = import_extra("mani_skill.utils.gym_utils", "maniskill")
        ages = torch.from_numpy(shares * tools.find_max_episode_steps_value(self.sim)).int()
        for scene, own in zip(self._scenes, ages.split(self._size), strict=True):
            scene.unwrapped.elapsed_steps.copy_(own)

    def state_dict(self) -> dict[str, Any]:
        cores = [scene.unwrapped for scene in self._scenes]
        scenes = [(copied(core.get_state_dict()), core.elapsed_steps.clone()) for core in cores]
        own = [generator.get_state() for generator in self._episode_generators()]
        return {"scenes": scenes, "obs": self._obs, "generators": (self._generators, own)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.core.device
        for scene, (own, ages) in zip(self._scenes, state["scenes"], strict=True):
            scene.unwrapped.set_state_dict(mapped(lambda x: x.to(device), own))
            scene.unwrapped.elapsed_steps.copy_(ages)
        self._obs = mapped(lambda x: x.to(device), state["obs"])
        self._generators, own_states = state["generators"]
        for generator, own in zip(self._episode_generators(), own_states, strict=True):
            generator.set_state(own)

    def render(self) -> Any:
        return self.sim.render()[0].cpu()

    def close(self) -> None:
        for scene in self._scenes:
            scene.close()

    def _episode_generators(self) -> list[np.random.RandomState]:
        values = [x for scene in self._scenes for x in vars(scene.unwrapped).values()]
        own = (each for x in values for each in getattr(x, "__dict__", {}).get("rngs", [x]))
        return [each for each in own if isinstance(each, np.random.RandomState)]

    def _restart(self, ended: Tensor) -> Any:
        ended = ended.to(self.core.device)
        if ended.any():
            firsts = []
            for number, own in enumerate(ended.split(self._size)):
                rows = slice(number * self._size, (number + 1) * self._size)
                if own.any():
                    options = {"env_idx": own.nonzero()[:, 0]}
                    firsts.append(self._scenes[number].reset(options=options)[0])
                else:
                    firsts.append(mapped(lambda x, rows=rows: x[rows], self._obs))
            self._obs = with_rows(_joined(firsts), self._obs, ended)
        return self._obs


def _joined(parts: Any) -> Any:
    """A copy of the scenes' tensors, or dicts of them, with a row for each env."""
    return mapped(lambda *own: torch.cat(own) if isinstance(own[0], Tensor) else own[0], *parts)
