"""The results that `rltrain eval label=LABEL` keeps in a run's folder, as `eval-LABEL.json`."""

import re
import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rltrain.errors import BadInput
from rltrain.runtime import storage

_TAKEN = {"eval": "periodic evaluations", "train": "training episodes"}
_LONGEST_LABEL = 50


@dataclass(frozen=True)
class LabelledResult:
    """An evaluation of a run's policy, and how it was made."""

    step: int  # of the policy
    run_step: int  # of the run at that time, which a resume moves on
    settings: dict[str, Any]  # the keys that the command was given
    scores: dict[str, Any]  # the fields of `rltrain eval --json`


def check_label(label: str) -> None:
    """Raise `BadInput` unless `label` is free, and can be part of a file's name anywhere."""
    if meaning := _TAKEN.get(label.lower()):
        raise BadInput(
            f"label={label} is taken: for compare, curve={label.lower()} means {meaning}. "
            "Choose another label."
        )
    if not re.fullmatch(rf"[\w .+=-]{{1,{_LONGEST_LABEL}}}", _composed(label)):
        raise BadInput(
            f"label={label} becomes part of a file's name. Use up to {_LONGEST_LABEL} letters, "
            "digits, spaces and the signs _.+=-"
        )


def result_file(folder: Path, label: str) -> Path:
    return folder / f"eval-{_composed(label)}.json"


def labels_in(folder: Path) -> list[str]:
    return sorted(path.stem.removeprefix("eval-") for path in folder.glob("eval-*.json"))


def write_result(folder: Path, label: str, result: LabelledResult) -> None:
    """Keep `result`, in the place of any earlier one of that label."""
    storage.save_json(result_file(folder, label), storage.stamp("evaluation") | asdict(result))


def read_result(folder: Path, label: str) -> LabelledResult | None:
    """The result of that label, if the run has one. Raises `BadInput` if it is damaged."""
    path = result_file(folder, label)
    try:
        contents = storage.load_json(path, "evaluation")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    kinds = {"step": int, "run_step": int, "settings": dict, "scores": dict}
    if lacking := [name for name, kind in kinds.items() if type(contents.get(name)) is not kind]:
        raise storage.DamagedFile(f"{path} is damaged: it has no valid {lacking[0]}.")
    return LabelledResult(**{name: contents[name] for name in kinds})


def _composed(label: str) -> str:
    """An accent is one character or two, depending on where it was typed."""
    return unicodedata.normalize("NFC", label)
