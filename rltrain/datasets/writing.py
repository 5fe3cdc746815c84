"""Writes episodes as a Minari data set, which is whole on the disk at every moment.

An HDF5 file does not survive a kill or a full disk while it grows. So each episode gets a file of
its own, to which the main file links. When the recording ends, they are joined into one.
"""

import io
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec

from rltrain.datasets.minari_files import MASK_INFO, storage_class
from rltrain.errors import BadInput, import_extra
from rltrain.runtime.storage import replacing, write_text

_MAIN_FILE, _METADATA, _PARTS = "main_data.hdf5", "metadata.json", "episodes"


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
    def __init__(
        self, folder: Path, observations: Space, actions: Space, spec: EnvSpec | None, source: str
    ) -> None:
        """`spec` lets Minari make the env again, and `source` says what acted."""
        self._h5py, self._spaces = import_extra("h5py", "minari"), (observations, actions)
        self._folder = folder.resolve() / "data"  # Minari fails on a relative path
        storage = storage_class().new(self._folder, *self._spaces, spec, jpeg_encoding=False)
        name = re.sub(r"[^-\w]", "_", re.sub(r"-v\d+$", "", folder.name), flags=re.ASCII)
        self._metadata = storage.read_raw_metadata(self._folder) | {
            "dataset_id": f"{name or 'recording'}-v0",
            "minari_version": import_extra("minari", "minari").__version__,
            "algorithm_name": source,
        }
        self._bytes = 0
        (self._folder / _PARTS).mkdir()
        self._link(1)
        write_text(self._folder / _METADATA, json.dumps(self._metadata))

    def add(self, episode: Episode) -> None:
        """Write one episode. It counts from the moment when the metadata says so."""
        number, steps = self._metadata["total_episodes"], len(episode.rewards)
        is_last = np.arange(steps) == steps - 1
        with self._new_file(_part(number)) as file:
            file.attrs.update(id=number, total_steps=steps)
            if episode.seed is not None:
                file.attrs["seed"] = episode.seed
            _store(file, "observations", episode.observations, self._spaces[0])
            _store(file, "actions", episode.actions, self._spaces[1])
            file["rewards"] = np.array(episode.rewards)
            file["terminations"] = is_last & episode.terminated
            file["truncations"] = is_last & episode.truncated
            infos = file.create_group("infos")
            if episode.masks:
                infos[MASK_INFO] = np.array(episode.masks, np.int8)
        self._bytes += (self._folder / _part(number)).stat().st_size
        if number == self._links:  # ahead of need, so that the main file is seldom written
            self._link(2 * number)
        self._metadata |= {
            "total_episodes": number + 1,
            "total_steps": self._metadata["total_steps"] + steps,
            "dataset_size": round(self._bytes / 1e6, 1),
        }
        write_text(self._folder / _METADATA, json.dumps(self._metadata))

    def join(self) -> None:
        """Put all episodes in the main file, as Minari does. Without room, they stay apart."""
        with suppress(OSError, RuntimeError):
            with replacing(self._folder / _MAIN_FILE) as new:
                # HDF5 may crash after a failed write, so any limit has to show before it starts.
                new.truncate(size := int(1.2 * self._bytes))
                if shutil.disk_usage(self._folder).free < size:
                    raise OSError
                with self._h5py.File(new.name, "w", track_order=True, locking=False) as main:
                    for each in range(self._metadata["total_episodes"]):
                        with self._h5py.File(self._folder / _part(each)) as part:
                            part.copy("/", main, f"episode_{each}")
            shutil.rmtree(self._folder / _PARTS)

    def _link(self, count: int) -> None:
        with self._new_file(_MAIN_FILE) as file:
            for each in range(count):
                file[f"episode_{each}"] = self._h5py.ExternalLink(_part(each), "/")
        self._links = count

    @contextmanager
    def _new_file(self, name: str) -> Iterator[Any]:
        with self._h5py.File(contents := io.BytesIO(), "w") as file:
            yield file
        with replacing(self._folder / name) as file:
            file.write(contents.getbuffer())


def _part(number: int) -> str:
    return f"{_PARTS}/{number}.hdf5"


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
        episodes = 0
        with suppress(ValueError):  # its metadata is missing, or was cut short at the start
            episodes = storage.read_raw_metadata(folder / "data")["total_episodes"]
        if not episodes:
            shutil.rmtree(folder / "data" if was_there else folder)


def _store(group: Any, name: str, values: Sequence[Any], space: Space) -> None:
    """Values of a space as Minari keeps them: nested as one is, with an array for each leaf."""
    if isinstance(space, spaces.Dict):
        if odd := [key for key in space.spaces if not isinstance(key, str) or "/" in key]:
            raise BadInput(f"Minari cannot store the key {odd[0]!r}. Use text without a slash.")
        for key, own in space.items():
            _store(group.require_group(name), key, [each[key] for each in values], own)
    elif isinstance(space, spaces.Tuple):
        for index, own in enumerate(space):
            _store(group.require_group(name), f"_index_{index}", [x[index] for x in values], own)
    elif isinstance(space, spaces.Text):
        group[name] = list(map(str, values))
    else:
        group[name] = np.array(values, space.dtype).reshape(len(values), *space.shape or ())
