"""Finds a model's VecNormalize. Without its statistics the model would act badly, and silently."""

import pickle
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.errors import BadInput
from rltrain.policy.sb3.archive import ACTOR_CRITIC, Archive, Inert, numbers
from rltrain.policy.sb3.vec_normalize import VecNormalize

NONE = "none"
_USUAL = "vecnormalize.pkl", "vec_normalize.pkl"
_CHECKPOINT = re.compile(r"(.*)_(\d+_steps)")
_FAR = 10  # in deviations, and where VecNormalize clips by default
_UNREADABLE = AttributeError, LookupError, TypeError, ValueError  # such a value is no sign

Pairs = dict[str, tuple[np.ndarray, np.ndarray]]


def find_normalizer(archive: Archive, given: str | None) -> VecNormalize | None:
    """The one that is `given`, or that lies where it is usually saved. Refuses to guess."""
    if given is not None:
        return None if given.lower() == NONE else VecNormalize(Path(given).expanduser())
    # These keep an original observation under VecNormalize, and only there.
    is_on_policy, settings = archive.family() == ACTOR_CRITIC, archive.settings
    has_original = settings.get("_last_original_obs") is not None
    if is_on_policy and settings.get("num_timesteps") and not settings.get("_last_original_obs", 1):
        return None
    last = _last_observations(archive)
    shows_it = has_original if is_on_policy else _look_normalized(last, archive)
    files, traces = _usual_files(archive.path), _other_traces(archive.path)
    hint = f" See {nearby[0]}." if (nearby := files or traces) else ""
    if len(files) == 1:
        normalizer = VecNormalize(files[0])
        others = [trace for trace in traces if trace not in files]
        fits = (_has_seen if is_on_policy else _explains)(normalizer, last)
        same_step = _saved_together(normalizer, last)
        if files[0].parent == archive.path.parent and files[0].name in _USUAL:  # anyone's name
            is_own = fits and (same_step or not _has_rivals(archive.path, others))
        else:
            is_own = fits or same_step
        if is_own:
            return normalizer
        hint = f" {files[0]} does not match its last observations, and may be another model's."
        hint += f" See {others[0]}." if others else ""
    if not (shows_it or nearby or (not is_on_policy and _jumps(last))):
        return None
    problem = "was trained" if shows_it else "may have been trained"
    raise BadInput(
        f"{archive.path} {problem} under VecNormalize, and would act badly without its statistics."
        f"{hint} Name the file that VecNormalize.save() wrote with normalizer=FILE. If its "
        f"observations were not normalised, add normalizer={NONE}."
    )


def _usual_files(model: Path) -> list[Path]:
    """Those in the first of these places that has any."""
    folder, stem = model.parent, model.stem
    places = [
        [folder / stem / name for name in _USUAL],  # the Zoo's
        [folder / f"{stem}_{name}" for name in _USUAL],
        [folder / name for name in _USUAL],  # SB3's examples, and the Hugging Face Hub
    ]
    if checkpoint := _CHECKPOINT.fullmatch(stem):
        places.insert(0, [folder / checkpoint.expand(r"\1_vecnormalize_\2.pkl")])
    if _is_interim(model):  # the Zoo keeps one for all the models of a run
        places.append(sorted(folder.glob(f"*/{_USUAL[0]}")))
    found = ([file for file in files if file.is_file()] for files in places)
    return next(filter(None, found), [])


def _other_traces(model: Path) -> list[Path]:
    """Statistics under another name, and a config of the Zoo's that turns normalising on."""
    traces = []
    for folder in model.parent, model.with_suffix(""):
        traces += [f for f in sorted(folder.glob("*")) if _holds_statistics(f)]
        config = folder / "config.yml"
        with suppress(OSError):
            if re.search(rb"- normalize\s+- (?!false)", config.read_bytes()):
                traces.append(config)
    return traces


def _holds_statistics(file: Path) -> bool:
    """By its name or its start. It may be a replay of gigabytes."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                start = stream.read(2**16) if stream.read(1) == pickle.PROTO else b""
            if re.search(rb"VecNormalize|RunningMeanStd", start):
                return True
    return bool(re.search(r"(?i)(norm|obs_rms).*\.pkl$", file.name))


def _has_rivals(model: Path, traces: list[Path]) -> bool:
    """Whether its folder has other statistics, or the final model of another run."""
    if _is_interim(model):
        return False
    models = [file for file in model.parent.glob("*.zip") if file != model]
    others = [file for file in traces if file.name != "config.yml"]
    return not all(map(_is_interim, models + others))


def _is_interim(file: Path) -> bool:
    return file.stem == "best_model" or bool(_CHECKPOINT.fullmatch(file.stem))


def _last_observations(archive: Archive) -> Pairs:
    """For each key, an original observation and the one that the model saw last.

    An off-policy model's are of the same step under VecNormalize, and otherwise of two steps in a
    row. An on-policy model's original is the first of its training.
    """
    with suppress(*_UNREADABLE):
        raw, seen = (_by_key(archive.unpickled(x)) for x in ("_last_original_obs", "_last_obs"))
        return {key: (numbers(raw[key]), numbers(seen[key])) for key in seen}
    return {}


def _look_normalized(last: Pairs, archive: Archive) -> bool:
    """Whether what the model saw has another form than the original, or has left its bounds."""
    if any((raw.shape, raw.dtype) != (seen.shape, seen.dtype) for raw, seen in last.values()):
        return True
    with suppress(*_UNREADABLE):
        space = archive.unpickled("observation_space")
        spaces = space.state.get("spaces", {"obs": space})
        for key, pair in last.items():
            if "low" in spaces[key].state:
                low, high = (numbers(spaces[key].state[side]) for side in ("low", "high"))
                if [bool(((low <= x) & (x <= high)).all()) for x in pair] == [True, False]:
                    return True
    return False


def _jumps(last: Pairs) -> bool:
    """Whether it saw what could be standard scores, of quite another size than the original."""
    return any(
        seen.dtype == np.float32
        and abs(seen).max() <= _FAR
        and (abs(raw - seen).max() > _FAR or 0 < _FAR**2 * abs(raw).max() < abs(seen).max())
        for raw, seen in last.values()
    )


def _has_seen(normalizer: VecNormalize, last: Pairs) -> bool:
    """Whether the original could be among the observations that the statistics are of."""
    with suppress(*_UNREADABLE):
        return all(
            (np.median((last[key][0] - mean) ** 2, axis=0) <= _FAR**2 * variance).all()
            for key, (mean, variance, _) in normalizer.obs.items()
            if last
        )
    return False


def _explains(normalizer: VecNormalize, last: Pairs, within: float = 1.0) -> bool:
    """Whether it brings the original near to what the model saw. Its statistics drift."""
    with suppress(*_UNREADABLE):
        for key, (raw, stack) in last.items():
            if raw.dtype != np.uint8:  # an image may have been transposed
                seen = stack[..., -raw.shape[-1] :]
                error = normalizer.normalize(key, raw) - seen
                if abs(error).max() > min(within, abs(raw - seen).max()):
                    return False
        return bool(last)
    return False


def _saved_together(normalizer: VecNormalize, last: Pairs) -> bool:
    """Whether the last observation that it handed on is the last that the model saw."""
    with suppress(*_UNREADABLE):
        own = _by_key(normalizer.last_original)
        pairs = {key: (numbers(own[key]), seen) for key, (_, seen) in last.items()}
        return _explains(normalizer, pairs, within=1e-4)
    return False


def _by_key(obs: Any) -> Any:
    return {"obs": obs} if isinstance(obs, Inert) and not obs else obs
