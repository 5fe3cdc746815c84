"""Writes episodes as a Minari data set, with Minari's own library."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec

from rltrain.datasets.minari_files import MASK_INFO, storage_class
from rltrain.errors import BadInput, import_extra


@dataclass
class Episode:
    """One episode, as its env gave and took it."""

    seed: int | None  # with which `reset` starts it again
    observations: list[Any] = field(default_factory=list)  # one more than there are steps
    masks: list[np.ndarray] = field(default_factory=list)  # likewise, if they are not in those
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False


class Writer:
    """Adds episodes to a new data set. It is whole on the disk after each of them."""

    def __init__(
        self, folder: Path, observations: Space, actions: Space, spec: EnvSpec | None, source: str
    ) -> None:
        """`spec` lets Minari make the env again, and `source` says what acted."""
        self._minari, self._spaces = import_extra("minari", "minari"), (observations, actions)
        folder = folder.resolve()  # Minari fails on a relative path
        self._storage = storage_class().new(
            folder / "data", observations, actions, spec, jpeg_encoding=False
        )
        name = re.sub(r"[^-\w]", "_", re.sub(r"-v\d+$", "", folder.name), flags=re.ASCII)
        self._storage.update_metadata(
            {
                "dataset_id": f"{name or 'recording'}-v0",
                "minari_version": self._minari.__version__,
                "algorithm_name": source,
            }
        )

    def add(self, episode: Episode) -> None:
        """Write one episode."""
        is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        buffer = self._minari.data_collector.EpisodeBuffer(
            seed=episode.seed,
            observations=_stacked(episode.observations, self._spaces[0]),
            actions=_stacked(episode.actions, self._spaces[1]),
            rewards=np.array(episode.rewards),
            terminations=is_last & episode.terminated,
            truncations=is_last & episode.truncated,
            infos={MASK_INFO: np.array(episode.masks, np.int8)} if episode.masks else {},
        )
        self._storage.update_episodes([buffer])


@contextmanager
def new_folder(folder: Path) -> Iterator[None]:
    """Claim a new or empty folder for a data set. It goes again if no episode gets into it."""
    storage, was_there = storage_class(), folder.exists()
    if was_there and (folder.is_file() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists already, and is never overwritten. Choose another out=.")
    try:
        (folder / "data").mkdir(parents=True)  # fails if another recording was quicker
    except OSError as error:
        raise BadInput(f"Cannot write {folder}: {error.strerror}. Choose another out=.") from None
    try:
        yield
    finally:
        started = (folder / "data" / "metadata.json").exists()
        if not (started and storage.read_raw_metadata(folder / "data")["total_episodes"]):
            shutil.rmtree(folder / "data" if was_there else folder)


def _stacked(values: Sequence[Any], space: Space) -> Any:
    """Values of a space as Minari takes them: nested as one is, with an array for each leaf."""
    if isinstance(space, spaces.Dict):
        if odd := [key for key in space.spaces if not isinstance(key, str) or "/" in key]:
            raise BadInput(f"Minari cannot store the key {odd[0]!r}. Use text without a slash.")
        return {key: _stacked([each[key] for each in values], own) for key, own in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stacked([each[i] for each in values], own) for i, own in enumerate(space))
    if isinstance(space, spaces.Text):
        return list(values)
    return np.array(values, space.dtype).reshape(len(values), *space.shape or ())
