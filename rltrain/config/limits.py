"""The largest size of everything that a user can ask for. docs/limits.md is written from here.

Each bound lies well above real use. It turns a slip such as `1e9` into a message at once.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rltrain.config.nesting import leaves
from rltrain.errors import BadInput


class Bound(NamedTuple):
    """The most that a key may be. One that costs memory has a `usual` size too."""

    most: int
    usual: int | None = None


BOUNDS = {
    "steps": Bound(10**15),
    "seed": Bound(2**128),
    "env.num_envs": Bound(2**20, usual=8),
    "env.workers": Bound(1_024),
    "env.frame_stack": Bound(1_024, usual=1),
    "env.pool.size": Bound(1_000, usual=10),
    "env.max_items": Bound(65_536, usual=64),
    "network.item_features": Bound(65_536, usual=32),
    "network.item_layers": Bound(100, usual=2),
    "network.hidden": Bound(65_536, usual=128),
    "network.critic_hidden": Bound(65_536, usual=128),
    "network.cnn_features": Bound(65_536, usual=256),
    "network.task_embedding": Bound(65_536, usual=32),
    "network.memory_size": Bound(65_536, usual=64),
    "network.memory_projection": Bound(65_536, usual=64),
    "network.memory_layers": Bound(100, usual=1),
    "device.threads": Bound(1_024),
    "eval.episodes": Bound(10**6),
    "eval.final_episodes": Bound(10**6),
    "algo.rollout_steps": Bound(10**8, usual=128),
    "algo.batch_size": Bound(10**9, usual=256),
    "algo.epochs": Bound(10_000, usual=10),
    "algo.reuse": Bound(10_000),
    "algo.constraint.window": Bound(10**6),
    "algo.constraint.delay": Bound(10**6),
    "algo.buffer_size": Bound(10**12, usual=10**6),
    "algo.updates_per_step": Bound(10_000),
    "algo.n_step": Bound(10_000, usual=1),
    "algo.context_length": Bound(10**8),
    "algo.noise_hold": Bound(10_000),
    "algo.burn_in": Bound(10_000, usual=8),
    "algo.head.atoms": Bound(10_000, usual=101),
    "algo.head.quantiles": Bound(1_000, usual=25),
    "algo.critic.quantiles": Bound(1_000, usual=25),
    "algo.critic.count": Bound(1_000, usual=2),
    "algo.critic.atoms": Bound(10_000, usual=101),
}
MOST_COUNT = 10**18  # any other whole number, such as an interval in steps, fits 64 bits
MOST_LAYERS = 100  # in a list of widths
MOST_SINGLE_ENVS = 32_768  # envs that are made one by one, unlike a batched env
MOST_JOBS = 1_000  # of a sweep; also the size of a job array that Slurm allows by default
MOST_AGENTS = 1_024  # of a PettingZoo env
MOST_PLAYERS = 100  # of a match, which plays every pair
MOST_FILE_BYTES = 256 * 1024
MOST_FILE_VALUES = 20_000  # with each alias counted as what it stands for
MOST_LEVELS = 20  # of nesting, in a file or in a word

_USERS_OWN = {"kwargs", "encoders", "actor_body", "critic_body"}  # arguments of the user's code


def refuse_past_bounds(values: Mapping[str, Any], section: str = "") -> None:
    """Raise `BadInput` with a line for each size in `values` that is past its bound.

    `section` is where `BOUNDS` lists them, if they were typed without it.
    """
    lines = []
    for key, value in leaves(values):
        bound = BOUNDS.get(key.replace("eval.env.", "env.")) or BOUNDS.get(f"{section}.{key}")
        if bound is None and (type(value) is not int or _USERS_OWN & set(key.split("."))):
            continue
        most, sizes = bound.most if bound else MOST_COUNT, _sizes(value)
        if len(sizes) > MOST_LAYERS:
            lines.append(f"{key} has {len(sizes):,} layers, over the limit of {MOST_LAYERS}.")
        elif sizes and max(sizes) > most:
            lines.append(f"{key}={_spelled(value)} is over the limit of {most:,}. Lower it.")
    if lines:
        raise BadInput("\n".join(lines))


def largest_sizes(values: Mapping[str, Any], among: tuple[str, ...] = ()) -> list[str]:
    """As `key=value`, the few keys that cost memory and are furthest above their usual size."""
    ratios = {}
    for key, value in leaves(values):
        usual = BOUNDS[key].usual if key in BOUNDS and key in (among or BOUNDS) else None
        if usual and _sizes(value):
            ratios[f"{key}={_spelled(value)}"] = sum(_sizes(value)) / usual
    worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:3]
    return [word for word in worst if ratios[word] >= min(ratios[worst[0]], 8)]


def _sizes(value: Any) -> list[float]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if type(item) in (int, float)]


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    return f"{value:.0e}" if 1e19 <= value < 1e300 else f"{value:_}".removesuffix(".0")
