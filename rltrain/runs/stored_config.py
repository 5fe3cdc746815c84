"""Reads back the config of a run, from `config.yaml` or from the copy in a checkpoint."""

from typing import Any

from rltrain.config.migrations import SECTIONS, stored_version, upgraded
from rltrain.config.references import from_literal
from rltrain.config.yaml_files import read_yaml
from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder, config_text
from rltrain.runs.recovery import newest_checkpoint


def read_stored_config(folder: RunFolder) -> dict[str, Any] | None:
    """The run's values in today's version, or None if it has no config at all.

    The copy stands in for a file that is gone or cut short, but never for one that was edited.
    """
    if not folder.config_file.exists():
        return (copy := _copy_in_checkpoint(folder)) and upgraded(copy)
    try:
        file = read_yaml(folder.config_file)
        stored_version(file.values)  # a newer version may have other sections
    except BadInput as error:
        if copy := _copy_if_cut(folder):
            return upgraded(copy)
        raise BadInput(f"{error}\n{how_to_mend(folder)}") from None
    lost = [name for name in SECTIONS if not isinstance(file.values.get(name), dict)]
    if not lost and file.values["checkpoint"].get("keep") is None:
        lost = ["checkpoint.keep"]
    # Without its last newline, even the last number may have lost a digit.
    if (lost or not file.text.endswith("\n")) and (copy := _copy_if_cut(folder)):
        return upgraded(copy)
    if lost:
        raise BadInput(
            f"{folder.shown / 'config.yaml'} is cut short: it lacks {', '.join(lost)}.\n"
            + how_to_mend(folder)
        )
    return upgraded(from_literal(file.values, folder.shown / "config.yaml"))


def is_cut_from(folder: RunFolder, values: dict[str, Any]) -> bool:
    """Whether `config.yaml` is gone, or holds only a first part of `values`."""
    left = folder.config_file.read_bytes() if folder.config_file.exists() else b""
    whole = config_text(values).encode(errors="backslashreplace")
    return left != whole and whole.startswith(left)


def how_to_mend(folder: RunFolder) -> str:
    """The ways to go on with a run whose `config.yaml` cannot be used."""
    if _copy_in_checkpoint(folder):
        return "Mend config.yaml, or move it away to go on with the copy in the checkpoint."
    return "Mend config.yaml, or move it away and repeat the run's command with resume=auto."


def _copy_if_cut(folder: RunFolder) -> dict[str, Any] | None:
    copy = _copy_in_checkpoint(folder)
    return copy if copy and is_cut_from(folder, copy) else None


def _copy_in_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    copy = (newest_checkpoint(folder.path) or {}).get("config")
    return copy if copy and stored_version(copy) else None
