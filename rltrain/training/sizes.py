"""Refuses a run that is too large for the machine, and names the keys at fault."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from rltrain.config.limits import MOST_SINGLE_ENVS, largest_sizes
from rltrain.envs.single import env_makers
from rltrain.envs.spec import EnvOptions
from rltrain.envs.vector.interface import VectorEnv
from rltrain.errors import BadInput
from rltrain.networks.encoders import is_convolved
from rltrain.networks.extractors import joint_parts
from rltrain.runtime.memory import format_bytes
from rltrain.system.resources import free_memory
from rltrain.training.config import Config

_GATES = {None: 0, "rnn": 1, "gru": 3, "lstm": 4}
_LAYERS = ("network.hidden", "network.critic_hidden", "algo.critic.count")
_MEMORY = ("network.memory_size", "network.memory_layers")


def check_envs(config: Config) -> None:
    """Find the run's envs, and raise `BadInput` if they cannot be made as many as it asks."""
    run, held_out = config.run, config.eval_env
    if config.needs_env():
        refuse_too_many_envs(run.env, run.env.num_envs)
    if run.eval.episodes:
        most = max(run.eval.episodes, run.eval.final_episodes)
        refuse_too_many_envs(held_out, min(held_out.num_envs, most), "eval.env.num_envs")


def refuse_too_many_envs(options: EnvOptions, count: int, key: str = "env.num_envs") -> None:
    """Find the env, and raise `BadInput` if `count` of it would have to be made one by one."""
    if not env_makers(options)[0].batched and count > MOST_SINGLE_ENVS:
        raise BadInput(
            f"{key}={options.num_envs:_} is over the limit of {MOST_SINGLE_ENVS:,} for envs that "
            "are made one by one. Lower it, or use a batched env."
        )


@contextmanager
def refusing_what_does_not_fit(config: Config) -> Iterator[None]:
    """Raise `BadInput` for a lack of memory, whether it is foreseen or met inside the block."""
    _refuse_needs(config, _least_needs(config))
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Torch has no type for the CPU's allocator failing.
        if not (isinstance(error, MemoryError) or "allocate" in str(error)):
            raise
        raise _too_large(config) from None


def refuse_large_observations(config: Config, envs: VectorEnv) -> None:
    """Raise `BadInput` if a round of these observations, or their first layer, cannot fit."""
    network, parts = config.run.network, envs.observations.parts
    row = sum(math.prod(part.shape) * np.dtype(part.dtype).itemsize for part in parts.values())
    encoded = {*network.encoders, *joint_parts(parts, network)}
    flattened = [
        math.prod(part.shape)
        for key, part in envs.observations.for_actor().parts.items()
        if not (is_convolved(part, network) or key in encoded or network.actor_body)
        and (network.encoder == "mlp" or not part.items)
    ]
    width = network.memory_size if network.memory else sum(network.hidden[:1])
    rounds = 2 * row * envs.count * config.algo.rollout_steps  # with each next observation
    needs = [
        (rounds, ("env.frame_stack", "env.num_envs", "algo.rollout_steps")),
        (16 * sum(flattened) * width, ("env.frame_stack", "network.hidden", *_MEMORY)),
    ]
    _refuse_needs(config, needs if _learns_on_host(config) else [])


def _learns_on_host(config: Config) -> bool:
    device = config.run.device.training
    return device == "cpu" or (device == "auto" and not torch.cuda.is_available())


def _refuse_needs(config: Config, needs: Iterable[tuple[int, tuple[str, ...]]]) -> None:
    free = free_memory()
    for needed, keys in needs:
        if needed > free:
            detail = f": it needs over {format_bytes(needed)}, and {format_bytes(free)} is free"
            raise _too_large(config, keys, detail)


def _too_large(config: Config, keys: tuple[str, ...] = (), detail: str = "") -> BadInput:
    worst = " or ".join(largest_sizes(config.stored(), keys))
    return BadInput(f"The run does not fit in memory{detail}. Lower {worst}.")


def _least_needs(config: Config) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Lower bounds on bytes of the host, each with the keys that set it.

    A system may grant more than it has, and kill the process later. These catch that beforehand.
    """
    run, algo, network = config.run, config.algo.model_dump(), config.run.network
    on_host = _learns_on_host(config)
    actor = [] if network.actor_body else network.hidden
    critic = [] if network.critic_body else network.critic_hidden or actor
    ensemble = algo["critic"] if isinstance(algo.get("critic"), dict) else {}
    members = ensemble.get("count", 1) if ensemble.get("sharing") == "none" else 1
    per_weight = 16 if on_host else 4  # with its gradient and Adam's two moments
    yield per_weight * max(_weights(actor), members * _weights(critic)), _LAYERS
    recurrent = _GATES.get(network.memory, 1) * network.memory_size**2
    yield per_weight * recurrent * (2 * network.memory_layers - 1), _MEMORY

    round_steps = algo["rollout_steps"] * run.env.num_envs
    rounds = ("algo.rollout_steps", "env.num_envs", "algo.epochs")
    yield 8 * round_steps * algo.get("epochs", 1), rounds  # the order of the minibatches
    if on_host:  # the activations that one backward pass keeps
        batch = (
            algo["batch_size"] if "buffer_size" in algo else min(algo["batch_size"], round_steps)
        )
        yield 8 * batch * sum(actor), ("algo.batch_size", "network.hidden")


def _weights(widths: Sequence[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
