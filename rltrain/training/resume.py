"""Going on with a run: which changes may apply, and loading its checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rltrain.collecting.interface import Inexact
from rltrain.config.changes import RESOLVING, SCORING, Changes, differences, may_change
from rltrain.config.migrations import upgraded
from rltrain.config.nesting import is_under, leaves
from rltrain.config.secrets import hidden, secrets_of
from rltrain.envs.spec import env_file, env_name
from rltrain.errors import BadInput, Notify
from rltrain.runs import provenance
from rltrain.runs.folder import RunFolder
from rltrain.runs.migrations import why_rounding_differs
from rltrain.runs.stored_config import is_cut_from
from rltrain.runs.terminal import Terminal
from rltrain.runtime import ranks
from rltrain.training.config import Config
from rltrain.training.evaluations import has_reached
from rltrain.training.trainer import Trainer

_DOUBT = "perhaps not exactly"
_FOR_TRACKERS = ("log.to", "log.project", "log.tags")


def changes_between(before: Config, after: Config) -> Changes:
    """What a resume changes. Raises if a change cannot apply to a run that has started."""
    changes = differences(before.stored(), after.stored())
    # With `algo.overlap`, the checkpoint holds a round that is yet to be learned from.
    fixed = (*after.algo.fixed_keys, *["rollout_steps"] * after.algo.overlap)
    for key, (was, now) in changes.items():
        if not (may_change(key, was, now, fixed) or _only_moved(was, now)):
            raise BadInput(
                f"{key} cannot change in a run that has started; it was {was}. "
                "Keep it as it was, or start a new run in another dir."
            )
    if "env.max_items" in changes and after.run.network.encoder == "mlp":
        raise BadInput(
            "network=mlp has weights for each row of a set, so env.max_items cannot change. "
            "Start a new run in another dir."
        )
    # Once no argument names it as a secret, nothing would hide it.
    left = hidden(after.stored(), known=secrets_of(before.stored()))
    for key in differences(left, hidden(after.stored())):
        raise BadInput(f"{key} repeats a secret that this resume replaces. Give it anew too.")
    return changes


def check_ranks(info: Mapping[str, Any], folder: Path) -> None:
    """Each rank has envs and a replay of its own in the checkpoint."""
    if (before := info["resolved"]["ranks"]) != ranks.count():
        raise BadInput(
            f"The run was trained by {before} rank{'s' * (before > 1)}, and cannot go on with "
            f"{ranks.count()}. Use `{resume_command(folder, before)}`, or start a new run from its "
            f"weights with init_from={folder}."
        )


def resume_command(folder: object, count: int) -> str:
    """For a run of so many ranks. If they are on several nodes now, they will be again."""
    if count == 1:
        return f"rltrain resume {folder}"
    here = ranks.on_this_machine()[1]
    options = (
        f"--nproc-per-node {count}" if here == ranks.count() else f"[options for {count} ranks]"
    )
    return f"torchrun {options} -m rltrain resume {folder}"


def has_nothing_to_do(config: Config, info: Mapping[str, Any], changes: Changes) -> bool:
    """`info` is the run's run.json. A tracker can be given a run that has finished."""
    for_training = changes.keys() - (_FOR_TRACKERS if config.run.log.to else ())
    goal, best, limit = config.run.eval.stop_at, info["best_evaluation"], config.algo.limit()
    is_at_its_goal = best is not None and has_reached(best, goal, limit, config.criterion())
    at_its_end = info["step"] >= config.run.steps or is_at_its_goal
    return info["status"] == "finished" and at_its_end and not for_training


def restore(
    trainer: Trainer, config: Config, info: Mapping[str, Any], changes: Changes, terminal: Terminal
) -> dict[str, Any]:
    """Load the newest checkpoint, and say how the run goes on.

    `info` is the run's run.json, and the result is this resume's entry in it. Its `changes` also
    have the edits that were made in config.yaml. Nothing is written yet: `Logs.open` cuts the CSV
    files back to the checkpoint, once the run is sure to go on.
    """
    if checkpoint := trainer.checkpoints.load_newest(terminal.notify):
        if "steps" in changes and checkpoint["step"] > trainer.total_steps:
            raise _too_late(checkpoint["step"])
        try:
            trainer.state().load_state_dict(checkpoint["state"])
        except (KeyError, RuntimeError) as error:
            raise BadInput(
                f"The checkpoint does not fit the run's config and env: {error}\n"
                "Undo any edit of config.yaml or of the env's spaces."
            ) from None
    elif info["step"] > 0:
        raise BadInput(
            f"The checkpoints of {trainer.folder.shown} are gone, and starting again would "
            "overwrite its results. Restore them, or start a new run in another dir."
        )
    if checkpoint and checkpoint["config"]:
        changes = changes | _edits(checkpoint["config"], config, changes, trainer.folder, terminal)
    if any(is_under(key, *SCORING) for key in changes):
        trainer.policies.outdate()
    if info["status"] == "finished" and trainer.is_done():
        raise _too_late(trainer.step)
    trainer.reporter.logs.check(trainer.step)

    if damage := trainer.folder.damage_of_info():
        terminal.notify(f"{damage}. It is written again from the checkpoint.")
    why_not = _say_how_it_goes_on(trainer, bool(checkpoint), terminal)
    if rounding := why_rounding_differs(info["resolved"]):
        terminal.notify(f"The run goes on, but not bit for bit: {rounding}.")
    why_not = why_not or rounding
    if "training" not in info["resolved"]:
        why_not = why_not or "run.json was damaged, and with it what each auto had become"
    _notice_changes(config, info, changes, terminal.notify)
    return {"step": trainer.step, "changes": changes, "exact": not why_not, "why_not": why_not}


def _too_late(step: int) -> BadInput:
    return BadInput(
        f"The run is at step {step:,} already, so the change would have no effect. "
        "To train on, raise steps (and eval.stop_at, if it ended there)."
    )


def choices_to_keep(info: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    """What each `auto` became before a resume. A changed key asks to decide that one again."""
    if "device.training" in changes or "device.inference" in changes:
        return {}  # the others follow from these
    changed = {key.rpartition(".")[2] for key in changes if is_under(key, *RESOLVING)}
    return {name: x for name, x in info.get("resolved", {}).items() if name not in changed}


def _say_how_it_goes_on(trainer: Trainer, has_checkpoint: bool, terminal: Terminal) -> str | None:
    """Returns the reason, if any rank may not go on exactly."""
    doubt = trainer.attribute_checksums.doubt or getattr(trainer.algorithm, "doubt", None)
    own = trainer.collector.inexact or (Inexact(doubt) if doubt else None)
    for inexact in ranks.pooled([own] if own else []):
        how = "not exactly: the envs start new episodes" if inexact.episodes_restarted else _DOUBT
        terminal.say(f"Resuming at step {trainer.step:,}, but {how}, because {inexact.reason}.")
        return inexact.reason
    if has_checkpoint:
        terminal.say(f"Resuming at step {trainer.step:,}.")
    else:
        terminal.say("The run has no checkpoint yet, so it starts again.")
    return None


def _notice_changes(
    config: Config, info: Mapping[str, Any], changes: Changes, notify: Notify
) -> None:
    if "steps" in changes and any(key.endswith(".end") for key, _ in leaves(config.stored())):
        notify("steps has changed, so the schedules are stretched over the new total.")
    provenance.notice_changes(config.files(), info["env_files"], notify)
    provenance.notice_variables(info, notify)
    # A resume may renew a secret. But one that only looks like a secret may change the env.
    for key, (was, now) in changes.items():
        if was == now:  # they differ in what is hidden
            notify(f"The secret in {key} has changed. The run goes on with the new one.")


def _edits(
    copy: dict[str, Any], config: Config, known: Changes, folder: RunFolder, terminal: Terminal
) -> Changes:
    """The changes that were made in `config.yaml`, by the checkpoint's `copy` of it."""
    if is_cut_from(folder, copy):
        terminal.notify("config.yaml was cut short or gone, so the checkpoint's copy is used.")
    then, now = upgraded(copy), upgraded(config.stored())
    expected = (*known, *_FOR_TRACKERS)  # a finished run gets those without a new checkpoint
    edits = {key: pair for key, pair in differences(then, now).items() if key not in expected}
    for key, (was, value) in edits.items():
        terminal.notify(f"config.yaml has {key}={value}, but the checkpoint was made with {was}.")
    return edits


def _only_moved(was: Any, now: Any) -> bool:
    """Whether the two differ only in the paths of `./file.py:Name` entries."""

    def without_paths(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(without_paths, value))
        return ("file", env_name(value)) if isinstance(value, str) and env_file(value) else value

    return without_paths(was) == without_paths(now)
