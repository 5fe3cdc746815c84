"""What a run tells the user, and records in `run.json`, when it starts or goes on."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rltrain.config.nesting import is_under
from rltrain.config.references import variables_of
from rltrain.config.secrets import hidden_in_words, secrets_of
from rltrain.runs import provenance
from rltrain.runs.folder import RunFolder
from rltrain.runs.terminal import Terminal
from rltrain.runtime import ranks
from rltrain.training.build import Built
from rltrain.training.compiling import Compiled
from rltrain.training.config import Config


def banner(built: Built, config: Config, folder: RunFolder) -> str:
    """The lines that say what is about to be trained, and where."""
    run = config.run
    rows = {
        **built.banner_rows,
        "preset": run.preset or "none",
        "devices": f"acting on {built.inference}, learning on {built.training}, "
        f"{built.precision}, {built.threads} thread{'s' if built.threads > 1 else ''}",
        "folder": folder.shown,
    }
    heading = f"rltrain: {config.algo.name} for {built.trainer.steps:,} steps, seed {run.seed}"
    return "\n".join([heading, *(f"  {name:<13} {value}" for name, value in rows.items())])


def notice_unused_keys(
    built: Built, config: Config, typed_keys: Collection[str], terminal: Terminal
) -> None:
    """Say which of the keys that the user typed have no effect, and give the config's notices."""
    architecture = built.trainer.algorithm.model.architecture
    of_the_algorithm = config.algo.unused_keys(architecture.actions)
    unused = {f"algo.{key}": why for key, why in of_the_algorithm.items()}
    if architecture.observations.tasks() < 2:
        unused["network.task_embedding"] = "there is one task"
    if not (config.run.env.opponent or config.eval_env.opponent):
        unused["env.teams"] = "all agents learn together. For a contest, add env.opponent=self"
    for section, reason in (unused | config.unused_keys()).items():
        for key in typed_keys:
            if is_under(key, section):
                terminal.notify(f"{key} has no effect, because {reason}.")
    for notice in config.notices():
        terminal.notify(notice)


def notice_secrets(changes: Mapping[str, Any], terminal: Terminal) -> None:
    """A resume may renew a secret. But one that only looks like a secret may change the env."""
    for key, (was, now) in changes.items():
        if was == now:  # they differ in what is hidden
            terminal.notify(f"The secret in {key} has changed. The run goes on with the new one.")


def run_info(
    built: Built,
    config: Config,
    command: Sequence[str],
    compiled: Compiled,
    earlier: Mapping[str, Any],
    changes: Any,
) -> dict[str, Any]:
    """What `run.json` records of this start. `earlier` is that file before a resume."""
    step = built.trainer.step
    process = {
        "command": shlex.join(["rltrain", *hidden_in_words(command, secrets_of(config.stored()))]),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": provenance.versions(),
        "hardware": provenance.hardware(built.training),
    }
    info = {
        "status": "running",
        "step": step,
        "label": config.run.label,
        "final_evaluation": None,
        "best_evaluation": None,
        "error": None,
        "resolved": {
            "training": str(built.training),
            "inference": str(built.inference),
            "threads": built.threads,
            "workers": built.workers,
            "ranks": ranks.count(),
            "precision": built.precision,
            **compiled.resolved,
        },
    }
    if earlier:
        inexact = built.trainer.collector.inexact or compiled.inexact
        if "training" not in earlier["resolved"]:
            inexact = inexact or "run.json was damaged, and with it what each auto had become"
        resume = {"step": step, "changes": changes, "exact": not inexact, "why_not": inexact}
        return info | {"resumes": [*earlier["resumes"], resume | process]}
    files = [provenance.source_file(file) for file in config.run.env.files()]
    read = {"env_files": files, "variables": variables_of(config.stored())}
    return info | process | read | {"resumes": []}
