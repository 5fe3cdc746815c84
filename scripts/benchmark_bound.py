"""Prints the speed that a workload would have if only its envs and its matrix products took time.

    python scripts/benchmark_bound.py WORKLOAD

The envs step in a bare loop in one process, and the products run at the rate of large ones on all
cores, through torch or native code, whichever is faster. So workers can beat the envs' part, and
no small network reaches the products'. It also prints how long the workload takes to compile.
"""

import json
import pkgutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS

from rltrain.cli.hydra.composer import Composer
from rltrain.compile.compiler import Compiler
from rltrain.envs.spec import names_atari
from rltrain.envs.vector.atari import native_env
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal
from rltrain.runtime.ranks import available_cores
from rltrain.training.build import Built, build
from rltrain.training.config import Config, read_config


def config_of(words: list[str]) -> Config:
    composer = Composer(words)
    return read_config(composer.values(composer.read([], words, sweeping=False)))


@contextmanager
def built_from(config: Config) -> Iterator[Built]:
    """A run's objects, not yet compiled, with a folder that is thrown away."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        yield build(config, RunFolder(Path(folder)), Terminal(quiet=True), cleanup, {})


def seconds_of(work: Callable[[], object]) -> float:
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < 0.7:
        work()
        calls += 1
    return elapsed / calls


def env_seconds(config: Config) -> float:
    """Of one step of one env."""
    options = config.run.env
    if names_atari(options.id):
        vector, _ = native_env(options, available_cores())
        vector.reset()
        return seconds_of(lambda: vector.step(np.zeros(options.num_envs, int))) / options.num_envs
    if str(options.id).endswith(":parallel_env"):
        return game_seconds(pkgutil.resolve_name(str(options.id))())
    env = gym.make(str(options.id), disable_env_checker=True)
    actions = [env.action_space.sample() for _ in range(100)]
    env.reset(seed=0)

    def hundred_steps() -> None:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return seconds_of(hundred_steps) / len(actions)


def game_seconds(env: Any) -> float:
    """Of one step of a parallel PettingZoo env."""
    env.reset(seed=0)
    moves = [{agent: env.action_space(agent).sample() for agent in env.agents} for _ in range(100)]

    def hundred_steps() -> None:
        for move in moves:
            env.step(move)
            if not env.agents:
                env.reset()

    return seconds_of(hundred_steps) / len(moves)


def operations(config: Config) -> float:
    """Floating-point operations in the products and convolutions of one env step."""
    with built_from(config) as built:
        trainer = built.trainer
        while trainer.step < trainer.algorithm.exploration.warmup_steps:
            trainer.algorithm.update(trainer.collector.collect(), 0.0)
        first = trainer.step
        with FlopCounterMode(display=False) as counter:
            while trainer.step < first + 2:  # a delayed actor learns in every second step
                trainer.algorithm.update(trainer.collector.collect(), 0.0)
        return counter.get_total_flops() / (trainer.step - first)


def build_seconds(config: Config) -> float:
    """For importing LLVM, and for recording, building and checking every compiled function."""
    with built_from(config) as built:
        started = time.perf_counter()
        built.compiler.compile()
        return time.perf_counter() - started


def product_rate() -> float:
    """Floating-point operations a second."""
    matrix, result, compiler = torch.randn(512, 512), torch.zeros(512, 512), Compiler()
    native = compiler.add(lambda: result.copy_(matrix @ matrix))
    compiler.compile()
    return 2 * len(matrix) ** 3 / min(seconds_of(native), seconds_of(lambda: matrix @ matrix))


def main(name: str) -> None:
    config = config_of([*WORKLOADS[name].words(), "device=cpu", "env.workers=0"])
    compiling, rate = build_seconds(config), product_rate()
    envs, products = env_seconds(config), operations(config) / rate
    print(json.dumps({"envs": envs, "products": products, "rate": rate, "build": compiling}))


if __name__ == "__main__":
    main(sys.argv[1])
