"""Reads an `.npz` file whose arrays have D4RL's names, and a row for each step."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.datasets.checking import Checker
from rltrain.datasets.contents import DataSet, refuse_past_memory
from rltrain.spaces.observations import MASK

_NEEDED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations", "action_masks")


class _ByName(dict[str, Any]):
    """The arrays `NAME/KEY`, by key. The positions of a Tuple are text there."""

    def __getitem__(self, key: str | int) -> Any:
        return super().__getitem__(str(key))


def read_npz(path: Path, check: Checker, notify: Callable[[str], None]) -> DataSet:
    """The file's episodes. An episode that was cut short ends where its last observation is."""
    arrays = _load(path, check)
    steps = len(np.atleast_1d(arrays["rewards"]))
    rewards = check.numbers(np.asarray(arrays["rewards"]), steps, [], "rewards")
    if not steps:
        check.refuse("it holds no steps.")
    obs = check.read_obs(arrays["observations"], steps)
    actions = check.read_actions(arrays["actions"], steps)
    terminal = check.read_flags(arrays["terminals"], steps, "terminals")
    ends = terminal | check.read_flags(arrays.get("timeouts", terminal), steps, "timeouts")
    later = None
    if "next_observations" in arrays:
        later = check.read_obs(arrays["next_observations"], steps, " in next_observations")
    elif "timeouts" not in arrays or not ends.any():
        check.refuse(
            "it does not show where each episode ends. Add the array timeouts, true at the last "
            "step of each episode that was cut short, or add next_observations."
        )
    ends = _with_unmarked_ends(ends, obs, later, notify)
    mean_return = float(rewards.sum(dtype=float) / ends.sum())
    if MASK in check.observations.parts and MASK not in obs and "action_masks" in arrays:
        obs[MASK] = check.read_mask(arrays["action_masks"], steps)

    # A cut episode without its last observation gives up its last step, which starts from one.
    is_kept = ~ends | terminal | (later is not None and later.keys() == obs.keys())
    last = np.flatnonzero(ends)
    lengths = np.diff(np.cumsum(is_kept)[last], prepend=0)
    if not lengths.any():
        check.refuse("no step has a next observation. Add next_observations.")
    lacking, emptied = last[is_kept[last]], np.repeat(lengths == 0, np.diff(last, prepend=-1))
    for key, rows in obs.items():  # after a termination, the last observation has no value anyway
        final = (later or {}).get(key, rows)[lacking]
        obs[key] = np.insert(rows, lacking + 1, final, axis=0)
        if emptied.any():
            obs[key] = obs[key][~np.insert(emptied, lacking + 1, False)]
    kept = actions[is_kept], rewards[is_kept].astype(np.float32)
    some = lengths > 0
    return DataSet(check.name, obs, *kept, lengths[some], terminal[last][some], mean_return)


def _load(path: Path, check: Checker) -> dict[str, Any]:
    arrays: dict[str, Any] = _ByName()
    try:
        with zipfile.ZipFile(path) as archive:
            names = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        used = [name for name in names if name.partition("/")[0] in (*_NEEDED, *_OPTIONAL)]
    except zipfile.BadZipFile:
        check.refuse("it is damaged, or is not an .npz file. Write it with numpy.savez.")
    refuse_past_memory(check.name, sum(names[name].file_size for name in used))
    with np.load(path, allow_pickle=False) as file:
        for name in used:
            *parents, key = name.split("/")
            section = arrays
            for parent in parents:
                section = section.setdefault(parent, _ByName())
            try:
                section[key] = file[name]
            except (ValueError, zipfile.BadZipFile, EOFError) as error:
                check.refuse(
                    f"{name} cannot be read ({error}). Save plain arrays of numbers, with a name "
                    "such as observations/KEY for each part of a Dict."
                )
    if missing := [name for name in _NEEDED if name not in arrays]:
        check.refuse(
            f"it lacks {', '.join(missing)}. It needs the arrays {', '.join(_NEEDED)}, and "
            f"timeouts or next_observations, but has {', '.join(names) or 'none'}."
        )
    return arrays


def _with_unmarked_ends(
    ends: np.ndarray,
    obs: dict[str, np.ndarray],
    later: dict[str, np.ndarray] | None,
    notify: Callable[[str], None],
) -> np.ndarray:
    """An episode also ends with the file, and where a step does not lead to the one after it."""
    breaks = np.arange(len(ends)) == len(ends) - 1
    for key, rows in (later or {}).items():
        differs = rows[:-1] != obs[key][1:]
        breaks[:-1] |= differs.any(tuple(range(1, differs.ndim)))
    if count := int((breaks & ~ends).sum()):
        notify(unmarked_ends(count, "terminals or timeouts"))
    return ends | breaks


def unmarked_ends(count: int, flags: str) -> str:
    """The notice for episodes that stop without either of their `flags`."""
    return f"{count:,} of the data's episodes end without {flags}, and count as cut short."
