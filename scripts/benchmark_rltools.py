"""Trains RLtools for benchmark.py, and prints the step and the time at the end of some rounds."""

import json
import os
import sys
import time
from typing import Any

import gymnasium as gym

# Its products are small, and OpenBLAS's threads or a forced kernel would only slow them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)


class UnitActions(gym.Wrapper):
    """RLtools needs actions in [-1, 1]. Gymnasium's RescaleAction would cost it far more time."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.scale = env.action_space.high
        self.action_space = gym.spaces.Box(-1, 1, env.action_space.shape)

    def step(self, action: Any) -> Any:
        return self.env.step(action * self.scale)


def main(algo: str, env: str, round_steps: int, settings: dict[str, Any]) -> None:
    import rltools

    def make_env() -> gym.Env:
        made = UnitActions(gym.make(env, disable_env_checker=True))
        made.reset(seed=0)
        return made

    module = getattr(rltools, algo)(make_env, enable_evaluation=False, **settings)
    state, marks, step, finished = module.State(0), [], 0, False
    while not finished:
        finished, step = state.step(), step + round_steps
        if round_steps > 1 or step % 200 == 0:
            marks.append((step, time.perf_counter()))
    print(json.dumps(marks[:-1]))  # the last call only says that it has finished


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
