"""Brings the checkpoints and the `run.json` of older formats to today's, as they are loaded."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.runtime.state import from_plain, to_plain
from rltrain.runtime.storage import stamp

_RENAMED = {  # compiled functions
    "Acting.act": "Acting.explore_kernel",
    "Acting.choose": "Acting.play_kernel",
    "RecordedRounds.play_round": "FusedCollector.play_steps",
}


def upgraded_checkpoint(contents: dict[str, Any]) -> dict[str, Any]:
    """The contents of a checkpoint of any version, in today's."""
    if contents["format_version"] < 3:
        contents = _in_version_3(contents)
    contents["state"]["metrics"].setdefault("totals", {})  # new in version 4
    if contents["format_version"] < 6:
        for curiosity in _parts_with({"steps", "moments", "bonus"}, contents["state"]["algorithm"]):
            curiosity["rewarded"] = None  # so its bonus does not begin to fade
    return contents


def _in_version_3(contents: dict[str, Any]) -> dict[str, Any]:
    state = {"attributes": {}, "compiler": {}} | contents["state"]  # new in version 2
    state["metrics"], state["policies"] = (
        {"learning": (0, {})} | state["monitor"],
        {"is_outdated": False} | state["scoreboard"],
    )
    state["restarts"] = {"count": 0}
    state["evaluations"] = {"is_due": state["monitor"].get("owes_evaluation", False)}
    # The first checkpoints have only the number of rows in each file.
    logs, collector = state["monitor"]["records"], state["collector"]
    state["logs"] = logs.get("written", {name: {"rows": rows} for name, rows in logs.items()})
    state["compiler"] = {_renamed(name): x for name, x in state["compiler"].items()}
    for hindsight in _parts_with({"lengths", "rows_seen"}, state["algorithm"]):
        hindsight.setdefault("highest", -np.inf)  # the next steps show the highest rewards again
    collector["cannot_restore_because"] = collector.get("inexact")
    if "envs" in collector:
        collector["envs"] = to_plain(_upgraded_envs(from_plain(collector["envs"])))
    return {"config": None} | contents | {"state": state}


def info_in(contents: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A checkpoint's copy of `run.json`. The first had none, and tell only the number of ranks."""
    if copy := contents.get("info"):
        return copy
    other_ranks = list(folder.glob(f"checkpoints/{contents['step']:012d}.rank*"))
    empty: dict[str, Any]
    empty = {"final_evaluation": None, "best_evaluation": None, "env_files": [], "resumes": []}
    return {**stamp("run"), **empty, "resolved": {"ranks": 1 + len(other_ranks)}}


def why_rounding_differs(resolved: Mapping[str, Any]) -> str | None:
    """Why a run with this `resolved` in its run.json cannot go on bit for bit, if it cannot."""
    on_the_cpu = any(resolved.get(key, "").startswith("cpu") for key in ("training", "inference"))
    if resolved.get("compile") and on_the_cpu and "native_checks" not in resolved:  # AOTInductor
        return "it started on an earlier release's compiler, which rounded differently"
    return None


def _renamed(function: str) -> str:
    name, space, number = function.partition(" ")  # as in "Acting.act (2)"
    return _RENAMED.get(name, name) + space + number


def _parts_with(keys: set[str], state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The parts that have these keys. In a user's algorithm they may lie anywhere."""
    if keys <= state.keys():
        yield state
    for part in state.values():
        if isinstance(part, dict):
            yield from _parts_with(keys, part)


def _upgraded_envs(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a vector of envs, which holds that of the vector inside it."""
    if "envs" in state:  # stacked frames, or a history
        return state | {"envs": _upgraded_envs(state["envs"])}
    if "tables" in state:  # games
        seats = {"unscored": 0} | state["seats"]
        return state | {"games": _upgraded_envs(state["tables"]), "seats": seats}
    count = len(next(iter(state["obs"].values())))
    added: dict[str, Any]
    if "ages" in state:  # single envs
        added = {"progress": [0.0] * count}
    else:  # a batched env
        added = {"totals": {}, "resetting": np.zeros(count, bool)}
    checksums = state.get("marks") and [
        {name: x for name, x in own.items() if not name.startswith("StandardStep.")}
        for own in state["marks"]
    ]
    return added | state | {"checksums": checksums}
