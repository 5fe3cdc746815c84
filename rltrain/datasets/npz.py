"""Reads an `.npz` file whose arrays have D4RL's names, and a row for each step."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from rltrain.datasets import guessing
from rltrain.datasets.checking import Checker
from rltrain.datasets.contents import DataSet, refuse_past_memory
from rltrain.errors import BadInput, Notify
from rltrain.spaces.nesting import leaves_of
from rltrain.spaces.observations import MASK

_NEEDED = ("observations", "actions", "rewards", "terminals")
_KNOWN = (*_NEEDED, "timeouts", "next_observations", "action_masks")
_GYMNASIUMS = {
    "terminals": ("terminations", "terminated"),
    "timeouts": ("truncations", "truncated"),
}


class _ByName(dict[str, Any]):
    """The arrays `NAME/KEY`, by key. The positions of a Tuple are text there."""

    def __getitem__(self, key: str | int) -> Any:
        return super().__getitem__(str(key))


class NpzFile:
    """An `.npz` file, which opening reads whole."""

    def __init__(self, name: str) -> None:
        self._name, self._arrays = name, _ByName()
        if not Path(name).is_file():
            raise BadInput(f"data={name} does not exist. Check the path.")
        with self._reading("it is damaged, or is not an .npz file", "Write it with numpy.savez"):
            archive = zipfile.ZipFile(name)
        with archive:
            self._load(archive)
        if missing := [each for each in _NEEDED if each not in self._arrays]:
            self._refuse(
                f"it lacks {', '.join(missing)}. It needs the arrays {', '.join(_NEEDED)}, and "
                f"timeouts or next_observations, but has {', '.join(self._names) or 'none'}."
            )
        shape = np.shape(self._arrays["rewards"])
        if len(shape) > 1 and shape[1] > 1 and np.shape(self._arrays["terminals"])[:2] == shape[:2]:
            self._refuse(
                f"rewards has the shape {shape}, so the arrays are [episodes, steps], but they "
                "need a row for each step. Mark each episode's last step in terminals or timeouts, "
                "and store x.reshape(-1, *x.shape[2:]) without any padding. If they are "
                "[steps, envs], first take x.swapaxes(0, 1)."
            )

    def spaces(self) -> tuple[Space, Space]:
        """Those of the observations and the actions, as far as the values show them."""
        arrays, mask = self._arrays, self.first_mask()
        observations = self._guess("observations", guessing.observation_space)
        actions = self._guess("actions", guessing.action_space)
        if isinstance(observations, spaces.Discrete) and "next_observations" in arrays:
            later = self._guess("next_observations", guessing.observation_space)
            observations = max(observations, later, key=lambda space: getattr(space, "n", 0))
        if isinstance(actions, spaces.Discrete) and mask is not None:
            actions = spaces.Discrete(max(mask.size, 1), start=int(actions.start))
        return observations, actions

    def first_mask(self) -> Any:
        """The first action mask that is kept beside the observations, if there are any."""
        masks = self._arrays.get("action_masks", ())
        return masks[0] if np.ndim(masks) > 1 and len(masks) else None

    def read(self, check: Checker, notify: Notify) -> DataSet:
        """The file's episodes. One that was cut short ends where its last observation is."""
        data = _episodes(self._arrays, check, notify)
        if unused := self._unused(check):
            notify(f"These arrays of the data are not used: {', '.join(unused)}.")
        return data

    def _load(self, archive: zipfile.ZipFile) -> None:
        files = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        renamed = {
            next((name for name in (own, *others) if name in files), own): own
            for own, others in _GYMNASIUMS.items()
        }
        self._names = {name: renamed.get(name, name) for name in files}  # as D4RL has each
        known = {name: own for name, own in self._names.items() if own.split("/")[0] in _KNOWN}
        refuse_past_memory(self._name, sum(files[name].file_size for name in known))
        fix = (
            "If the file is damaged, restore it. It has to hold plain arrays of numbers with a row "
            "for each step, and a name such as observations/KEY for each part of a Dict"
        )
        for name, own in known.items():
            with self._reading(f"{name} cannot be read", fix), archive.open(files[name]) as file:
                *parents, key = own.split("/")
                section = self._arrays
                for parent in parents:
                    section = section.setdefault(parent, _ByName())
                section[key] = np.lib.format.read_array(file, allow_pickle=False)
                file.read()  # its checksum is tested at its end

    def _unused(self, check: Checker) -> list[str]:
        used = ["rewards", "terminals", "timeouts"]
        used += [_joined("actions", *leaf.path) for leaf in leaves_of(check.actions)]
        own = check.observations.own_parts()
        for part in own.values():
            used += [_joined(x, *part.path or ()) for x in ("observations", "next_observations")]
        if MASK in check.observations.parts and MASK not in own:
            used.append("action_masks")
        starts = tuple(f"{name}/" for name in used)
        return [name for name, ours in self._names.items() if not f"{ours}/".startswith(starts)]

    def _guess(self, name: str, guess: Callable[[np.ndarray], Space]) -> Space:
        return guessing.nested_space(self._arrays[name], partial(self._guess_part, name, guess))

    def _guess_part(self, name: str, guess: Callable[[Any], Space], rows: np.ndarray) -> Space:
        if rows.dtype.kind not in "biuf" or not (rows.ndim and rows.size):
            self._refuse(f"{name} should be an array of numbers, with a row for each step.")
        if rows.dtype.kind == "f" and not (np.abs(rows) <= np.finfo(np.float32).max).all():
            self._refuse(f"{name} holds NaN or infinity. Drop those episodes.")
        try:
            return guess(rows)
        except BadInput as error:
            self._refuse(str(error))

    @contextmanager
    def _reading(self, problem: str, fix: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # damage raises many kinds, from zipfile, zlib and NumPy
            self._refuse(f"{problem} ({error}). {fix}.")

    def _refuse(self, problem: str) -> NoReturn:
        raise BadInput(f"data={self._name}: {problem}") from None


def _joined(*path: str | int) -> str:
    return "/".join(map(str, path))


def _episodes(arrays: dict[str, Any], check: Checker, notify: Notify) -> DataSet:
    steps = len(np.atleast_1d(arrays["rewards"]))
    rewards = check.numbers(np.asarray(arrays["rewards"]), steps, [], "rewards")
    if not steps:
        check.refuse("it holds no steps.")
    obs = check.read_obs(arrays["observations"], steps)
    actions = check.read_actions(arrays["actions"], steps)
    terminal = check.read_flags(arrays["terminals"], steps, "terminals")
    timeout = check.read_flags(arrays.get("timeouts", terminal), steps, "timeouts")
    later = None
    if "next_observations" in arrays:
        later = check.read_obs(arrays["next_observations"], steps, " in next_observations")
    elif "timeouts" not in arrays or not (terminal | timeout).any():
        check.refuse(
            "it does not show where each episode ends. Add the array timeouts, true at the last "
            "step of each episode that was cut short, or add next_observations."
        )
    ends = _with_unmarked_ends(terminal | timeout, obs, later, notify)
    last = np.flatnonzero(ends)
    played = np.diff(last, prepend=-1)
    if not check.env.trusts_flags:
        if later is None and (problem := check.long_episodes(played)):
            check.refuse(
                f"{problem} If several have run together, mark the end of each in timeouts. If "
                "they are that long, raise env.max_episode_steps."
            )
        own = timeout[last] if "timeouts" in arrays else None
        terminal[last[_time_outs(terminal[last], own, played, check, notify)]] = False
    mean_return = float(rewards.sum(dtype=float) / ends.sum())
    if MASK in check.observations.parts and MASK not in obs and "action_masks" in arrays:
        obs[MASK] = check.read_mask(arrays["action_masks"], steps)

    # A cut episode without its last observation gives up its last step, which starts from one.
    is_kept = ~ends | terminal | (later is not None and later.keys() == obs.keys())
    lengths = np.diff(np.cumsum(is_kept)[last], prepend=0)
    if not lengths.any():
        check.refuse("no step has a next observation. Add next_observations.")
    lacking, emptied = last[is_kept[last]], np.repeat(lengths == 0, played)
    for key, rows in obs.items():  # after a termination, the last observation has no value anyway
        final = (later or {}).get(key, rows)[lacking]
        obs[key] = np.insert(rows, lacking + 1, final, axis=0)
        if emptied.any():
            obs[key] = obs[key][~np.insert(emptied, lacking + 1, False)]
    kept = actions[is_kept], rewards[is_kept].astype(np.float32)
    some = lengths > 0
    return DataSet(check.name, obs, *kept, lengths[some], terminal[last][some], mean_return)


def _time_outs(
    terminal: np.ndarray,
    timeout: np.ndarray | None,
    lengths: np.ndarray,
    check: Checker,
    notify: Notify,
) -> np.ndarray:
    """The episodes that `terminals` marks only because it holds every end, as `done` once did."""
    at_the_limit = lengths == check.env.time_limit
    if timeout is None:
        cut = terminal & at_the_limit
    elif (terminal & ~timeout).any():
        cut = terminal & timeout
    else:  # timeouts holds every end too, so only the lengths can tell
        cut = terminal & (at_the_limit | (len(set(lengths[timeout].tolist())) == 1))
        if count := (terminal & ~cut).sum():
            notify(
                f"{count:,} of the data's episodes end with terminals and timeouts at once, but "
                "not at a time limit. They count as terminated. Set only the flag that is meant."
            )
    if cut.any():
        how = "at the env's time limit" if timeout is None else "and timeouts at once"
        notify(
            f"{cut.sum():,} of the data's episodes end with terminals {how}. They count as cut "
            "short, so their values bootstrap. If they did terminate, make timeouts false there."
        )
    return cut


def _with_unmarked_ends(
    ends: np.ndarray,
    obs: dict[str, np.ndarray],
    later: dict[str, np.ndarray] | None,
    notify: Notify,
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
