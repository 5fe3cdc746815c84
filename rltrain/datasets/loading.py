"""From the key `data` to episodes that suit a run's spaces."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rltrain.datasets.checking import Checker, EnvFacts
from rltrain.datasets.contents import DataSet
from rltrain.datasets.minari_files import MinariFiles
from rltrain.datasets.npz import NpzFile
from rltrain.envs.wrappers.observations import first_value
from rltrain.errors import BadInput, Notify
from rltrain.spaces.actions import Actions
from rltrain.spaces.observations import (
    MASK,
    PREVIOUS_ACTION,
    PREVIOUS_REWARD,
    START,
    Observations,
    sets_in,
)
from rltrain.spaces.sets import allowed_items

NO_SETS_IN_DATA = "A data set cannot hold a Sequence or a Graph. Pad it, and name it in env.sets."


def is_npz(name: str) -> bool:
    """Whether `data` names an `.npz` file. Unlike a Minari data set, that states no spaces."""
    return name.lower().endswith(".npz") and not Path(name).expanduser().is_dir()


def open_data(name: str) -> NpzFile | MinariFiles:
    return NpzFile(name) if is_npz(name) else MinariFiles(name)


def load_data(
    name: str,
    observations: Observations,
    actions: Actions,
    notify: Notify,
    env: EnvFacts | None = None,
) -> DataSet:
    """Read and check a data set. Its `obs` has every part of `observations`, added ones too."""
    if any(part.needs_padding for part in observations.parts.values()):
        raise BadInput(f"{NO_SETS_IN_DATA} To imitate a controller or a policy, use algo=distill.")
    check = Checker(name, observations, actions, env or EnvFacts())
    data = open_data(name).read(check, notify)
    if long := check.long_episodes(data.lengths):
        notify(f"{long} So its mean return cannot be compared with the evaluations'.")
    check.check_masks(data)
    obs, rows = dict(data.obs), len(data.rewards) + len(data.lengths)
    if MASK in observations.parts and MASK not in obs:
        if not observations.parts[MASK].implied:
            notify(
                "The env has an action mask, but the data has none. Its steps allow every action."
            )
        obs[MASK] = np.ones((rows, *observations.parts[MASK].shape), bool)
    for items, _ in sets_in(observations.chosen()):
        obs[MASK] = obs[MASK] & allowed_items(obs[items.mask])
    history = {START: np.zeros(1), PREVIOUS_ACTION: data.actions, PREVIOUS_REWARD: data.rewards}
    for key, values in history.items():
        if part := observations.parts.get(key):
            obs[key] = np.repeat(first_value(key, part)[None], rows, 0)
            obs[key][data.rows_of_steps() + 1] = np.reshape(values, (-1, *part.shape))
    return replace(data, obs={key: obs[key] for key in observations.parts})
