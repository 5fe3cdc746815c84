"""From a command's values to a request for the runner, given what is in the run's folder."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from rltrain.config.chosen import Chosen
from rltrain.config.nesting import merged
from rltrain.config.versions import ADDED_KEYS, with_old_behaviour
from rltrain.envs.spec import env_file, env_name
from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder
from rltrain.runs.stored_config import how_to_mend, read_stored_config
from rltrain.training.config import Config, find_algorithm, read_config
from rltrain.training.inheriting import inherited
from rltrain.training.runner import Request


def make_request(
    values: dict[str, Any],
    words: Sequence[str],
    typed_keys: Collection[str],
    chosen: Chosen | None = None,
) -> Request:
    """Validate the `values` that the command `words` has composed.

    What is not `chosen` by the user gives way to the run that is resumed, or to the networks of
    `init_from`. Without `chosen`, all values stand.
    """
    folder = RunFolder(Path(str(values.get("dir"))).expanduser())
    resumes = values.get("resume") == "auto" and values.get("dir") and folder.holds_run()
    if resumes and (stored := read_stored_config(folder)):
        before = _stored_config(_with_moved_class(stored, values), folder)
        values = chosen.over(stored, values) if chosen else values
        values = _with_workdir(values, before.run.env.workdir)
        return Request(read_config(values), words, typed_keys, before)
    if resumes and chosen and any(folder.path.glob("checkpoints/*.pt")):
        # They hold no copy of the config, so the run is of version 1.
        untouched = [key for key in ADDED_KEYS if not chosen.holds(*key.split("."))]
        values = with_old_behaviour(values, untouched)
    config = read_config(values)
    if not (resumes or config.run.env.is_stock()):
        config = read_config(values := _with_workdir(values, str(Path.cwd())))
    if chosen and config.run.init_from:
        config = read_config(merged(values, inherited(config, chosen)))
    return Request(config, words, typed_keys, config if resumes else None)


def _with_workdir(values: dict[str, Any], folder: str | None) -> dict[str, Any]:
    """The values, with `folder` for an `env.workdir` of null."""
    is_null = isinstance(values.get("env"), dict) and not values["env"].get("workdir")
    return merged(values, {"env": {"workdir": folder}}) if is_null else values


def _stored_config(stored: dict[str, Any], folder: RunFolder) -> Config:
    find_algorithm(stored["algo"])  # a missing module is no fault of the file
    try:
        return read_config(stored)
    except BadInput as error:
        file = folder.shown / "config.yaml"
        raise BadInput(f"In {file}: {error}\n{how_to_mend(folder)}") from None


def _with_moved_class(stored: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """The algorithm's file may have moved, and then only the command knows where it is."""
    was, now = (str(each["algo"].get("_target_")) for each in (stored, values))
    moved = env_file(was) and env_file(now) and env_name(was) == env_name(now)
    return merged(stored, {"algo": {"_target_": now}}) if moved else stored
