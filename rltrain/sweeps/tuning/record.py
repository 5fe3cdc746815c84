"""The `search` entry of `sweep.json`: what a resume repeats, and what it may not change."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrain.config.changes import differences
from rltrain.config.nesting import is_under
from rltrain.config.versions import upgraded
from rltrain.errors import BadInput
from rltrain.runs.settings import learning_settings, spelled
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.tuning.plan import Plan

VERSION = 2  # it covers the journal's attributes too; version 1 kept its trials in study.db


def make(
    words: Sequence[str],
    plan: Plan,
    default: dict[str, Any],
    searched: list[str],
    shipped: list[str],
) -> dict[str, Any]:
    """The entry for the command `words`, which varies the keys `searched` in `default`."""
    return {
        "version": VERSION,
        "command": list(words),
        "directory": str(Path.cwd()),
        "scoring": {
            "seed": plan.seeds,
            "metric": plan.objective.name,
            "better": "lower" if plan.objective.lower_leads else "higher",
            "hydra.sweeper.study_name": plan.study_name,
            "the command": "rltrain tune" if plan.first_number else "rltrain -m",
        },
        "searched": searched,
        "shipped": shipped,
        "default": default,
    }


def read(folder: SweepFolder) -> dict[str, Any]:
    """The folder's entry, or an empty one. In version 1, a trial stands in for the default."""
    stored = folder.read().get("search") or {}
    if stored.get("version", 1) > VERSION:
        raise BadInput(f"{folder.shown} holds a search of a newer version. Upgrade rltrain.")
    if stored and "default" not in stored and (jobs := folder.jobs()):
        return stored | {"default": next(iter(jobs.values())).values}
    return stored


def refuse_changes(stored: dict[str, Any], now: dict[str, Any]) -> None:
    """Raise `BadInput` if new trials could not be compared with the `stored` ones."""
    if "scoring" not in stored:
        return
    before, after = (
        {
            key: spelled(value)
            for key, value in (
                each["scoring"] | learning_settings(upgraded(each["default"]))
            ).items()
            if not is_under(key, *stored["searched"], *now["searched"])
        }
        for each in (stored, now)
    )
    for key, (was, _) in differences(before, after).items():
        raise BadInput(
            f"{key} cannot change in a search, whose trials have to be comparable; it was {was}. "
            "Keep it as it was, or start a new search in another dir."
        )
