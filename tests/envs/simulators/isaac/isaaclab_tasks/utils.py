from dataclasses import dataclass, field
from types import SimpleNamespace

import gymnasium as gym
from isaaclab import app

if not app.launched:
    raise ModuleNotFoundError("No module named 'omni.log'")


@dataclass
class Term:
    weight: float = 1.0


@dataclass
class Config:
    scene: SimpleNamespace
    rewards: SimpleNamespace = field(
        default_factory=lambda: SimpleNamespace(alive=Term(), terrain=Term(0.0))
    )
    episode_length_s: float = 0.08
    is_finite_horizon: bool = False
    seed: int | None = None


@dataclass
class NewerConfig(Config):
    compute_final_obs: bool = False


for name, config in {"Isaac-Old-v0": Config, "Isaac-New-v0": NewerConfig}.items():
    entry = {"env_cfg_entry_point": config}
    gym.register(name, "isaaclab.envs:ManagerBasedRLEnv", disable_env_checker=True, kwargs=entry)


def parse_env_cfg(task_name, device="cuda:0", num_envs=None, use_fabric=None):
    return gym.spec(task_name).kwargs["env_cfg_entry_point"](SimpleNamespace(num_envs=num_envs))
