"""Builds an algorithm without a trainer, and changes the rounds that it gets."""

from dataclasses import replace

import torch

from rltrain.algorithms import Setup
from rltrain.compile.compiler import Compiler
from rltrain.runtime.seeds import Seeds
from tests.helpers import compose, small


def algorithm_like(trainer, words, kind=None, **changes):
    """An algorithm for the spaces of `trainer` and its `Setup`, which takes the `changes`."""
    config, architecture = compose(*small(*words)), trainer.algorithm.model.architecture
    setup = Setup(
        observations=architecture.observations,
        actions=architecture.actions,
        num_envs=config.run.env.num_envs,
        steps=1000,
        network=config.run.network,
        device=torch.device("cpu"),
        bf16=False,
        seeds=Seeds(0),
        compiler=Compiler(),
        notify=lambda text: None,
        describe=lambda label, text: None,
    )
    setup = replace(setup, **changes)
    torch.manual_seed(0)
    return (kind or config.algorithm)(config.algo, setup), setup


def each_column(rollout, change):
    """A new rollout, with `change` applied to each of its `[T, N, ...]` tensors."""
    names = [
        "sample",
        "log_prob",
        "reward",
        "cost",
        "terminated",
        "truncated",
        "episode_start",
        "features",
    ]
    columns = {n: change(getattr(rollout, n)) for n in names if getattr(rollout, n) is not None}
    for name in ("obs", "next_obs"):
        columns[name] = {key: change(part) for key, part in getattr(rollout, name).items()}
    carry = None if rollout.carry is None else rollout.carry.clone()
    episodes = list(rollout.episodes)
    return replace(rollout, **columns, carry=carry, episodes=episodes, host_truncated=None)
