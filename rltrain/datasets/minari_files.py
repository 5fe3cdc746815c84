"""Reads Minari data sets with Minari's own storage classes. Nothing that a file names is run."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from rltrain.datasets import screens
from rltrain.datasets.checking import Checker
from rltrain.datasets.contents import DataSet, refuse_past_memory
from rltrain.datasets.npz import unmarked_ends
from rltrain.errors import BadInput, Notify, import_extra
from rltrain.spaces.observations import MASK

MASK_INFO = "action_mask"  # the key in `infos` of a mask that is not in the observation


def storage_class() -> Any:
    """Minari's `MinariStorage`. Raises `BadInput` if the extra is not installed."""
    for module in ("minari", "h5py", "PIL"):
        import_extra(module, "minari")
    return import_extra("minari.dataset.minari_storage", "minari").MinariStorage


class MinariFiles:
    """A data set on this machine, by its folder or its id. Opening it reads no episode."""

    def __init__(self, name: str) -> None:
        self._name, folder = name, _find(name)
        storage = storage_class()
        with self._reading():
            metadata = storage.read_raw_metadata(folder)
            # Without them, Minari would make the env that the file names to find out.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise BadInput(
                    f"data={name} does not state its spaces in metadata.json. If you trust its "
                    "env_spec, load it with Minari and write it again."
                )
            self._storage, self._episodes = storage.read(folder), int(metadata["total_episodes"])
            self._steps = int(metadata["total_steps"])
            self._env_kwargs = json.loads(metadata.get("env_spec") or "{}").get("kwargs") or {}
        if not self._episodes:
            raise BadInput(f"data={name} holds no episodes.")

    def spaces(self) -> tuple[Space, Space]:
        """Those of the observations and the actions."""
        return self._storage.observation_space, self._storage.action_space

    def first_mask(self) -> Any:
        """The first action mask that is kept beside the observations, if there are any."""
        masks = (next(self._read(1))["infos"] or {}).get(MASK_INFO)
        return masks[0] if isinstance(masks, np.ndarray) else None

    def read(self, check: Checker, notify: Notify) -> DataSet:
        obs = list[dict[str, np.ndarray]]()
        actions, rewards, terminated, unmarked = [], [], [], 0
        for episode in self._read(self._episodes):
            steps, where = len(episode["rewards"]), f" in episode {episode['id']}"
            if not steps:
                check.refuse(f"there is no step{where}.")
            if check.env.frameskip and not obs:
                self._check_screens(episode["observations"], check, notify)
            obs.append(check.read_obs(episode["observations"], steps + 1, where))
            masks = (episode["infos"] or {}).get(MASK_INFO)
            if MASK in check.observations.parts and MASK not in obs[-1] and masks is not None:
                obs[-1][MASK] = check.read_mask(masks, steps + 1, where)
            if obs[-1].keys() != obs[0].keys():
                check.refuse(f"only some episodes have infos[{MASK_INFO!r}].")
            actions.append(check.read_actions(episode["actions"], steps, where))
            rewards.append(check.numbers(episode["rewards"], steps, [], f"the reward{where}"))
            ended, cut = (
                check.read_flags(episode[flag], steps, flag + where)
                for flag in ("terminations", "truncations")
            )
            if (ended | cut)[:-1].any():
                check.refuse(f"steps follow a termination or a truncation{where}. Split it there.")
            terminated.append(ended[-1])
            unmarked += not (ended[-1] or cut[-1])
            if len(obs) == 1:
                row = sum(rows[0].nbytes for rows in (*obs[0].values(), actions[0]))
                refuse_past_memory(self._name, row * (self._steps + self._episodes))
        if unmarked:
            notify(unmarked_ends(unmarked, "a termination or a truncation"))
        return DataSet(
            name=self._name,
            obs={key: np.concatenate([each.pop(key) for each in obs]) for key in list(obs[0])},
            actions=np.concatenate(actions),
            rewards=np.concatenate(rewards).astype(np.float32),
            lengths=np.array([len(each) for each in rewards]),
            terminated=np.array(terminated),
            mean_return=math.fsum(each.sum(dtype=float) for each in rewards) / len(rewards),
        )

    def _check_screens(self, first: Any, check: Checker, notify: Notify) -> None:
        if not screens.are_raw(np.asarray(first), check.observations.parts["obs"].frame_shape):
            return
        skip = self._env_kwargs.get("frameskip")
        if isinstance(skip, int) and skip != check.env.frameskip:
            check.refuse(
                f"its steps are {skip} frames apart, but the env's are {check.env.frameskip}. "
                f"Add env.kwargs.frameskip={skip}."
            )
        notify("The data holds raw Atari screens, which are made into the env's frames.")

    def _read(self, count: int) -> Iterator[dict[str, Any]]:
        with self._reading():
            yield from self._storage.get_episodes(range(count))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BadInput:
            raise
        except ImportError:
            raise BadInput(
                f"data={self._name} is stored as Arrow or Parquet. Run: pip install pyarrow"
            ) from None
        except Exception as error:  # damage raises many kinds, from HDF5, Arrow and Pillow
            raise BadInput(
                f"data={self._name} is damaged, or is not a Minari data set: {error!r}."
            ) from None


def _find(name: str) -> Path:
    """The folder that holds `metadata.json`."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    place = Path(name) if Path(name).exists() else root / name
    for folder in (place / "data", place):
        if (folder / "metadata.json").is_file():
            return folder
    if place.exists():
        raise BadInput(
            f"data={name} is neither an .npz file nor a Minari data set, which is a folder with "
            "data/metadata.json. `rltrain record` makes one from a run or a policy."
        )
    raise BadInput(
        f"data={name} does not exist, as a path or as a Minari id in {root}. "
        f"If it is a published id, fetch it with: minari download {name}"
    )
