"""Trains one peer for benchmark.py, and prints the step and the time at the end of each round."""

import importlib
import json
import pkgutil
import sys
import time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack


class Stopwatch(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[int, float]] = []

    def _on_rollout_start(self) -> None:  # the previous round's update has just ended
        self.marks.append((self.model.num_timesteps, time.perf_counter()))

    def _on_training_end(self) -> None:
        self._on_rollout_start()

    def _on_step(self) -> bool:
        return True


def as_setting(value: Any) -> Any:
    if isinstance(value, dict) and "falling_from" in value:
        return lambda remaining: remaining * value["falling_from"]
    return value


def make_envs(env: str, count: int) -> VecEnv:
    if env.endswith(":parallel_env"):
        import supersuit

        agents = supersuit.pettingzoo_env_to_vec_env_v1(pkgutil.resolve_name(env)())
        return supersuit.concat_vec_envs_v1(agents, count, base_class="stable_baselines3")
    if "NoFrameskip" not in env:
        return make_vec_env(env, n_envs=count, seed=0)
    importlib.import_module("ale_py")  # registers the id
    return VecFrameStack(make_atari_env(env, n_envs=count, seed=0), 4)


def main(
    trainer: str, env: str, envs: int, steps: int, policy: str, settings: dict[str, Any]
) -> None:
    settings = {name: as_setting(value) for name, value in settings.items()}
    (module, _, name), stopwatch = trainer.rpartition("."), Stopwatch()
    if settings.get("policy_kwargs", {}).get("activation_fn") == "relu":
        relu = "jax.nn:relu" if module == "sbx" else "torch.nn:ReLU"
        settings["policy_kwargs"]["activation_fn"] = pkgutil.resolve_name(relu)
    algorithm = getattr(importlib.import_module(module), name)
    algorithm(policy, make_envs(env, envs), **settings).learn(steps, callback=stopwatch)
    print(json.dumps(stopwatch.marks))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
