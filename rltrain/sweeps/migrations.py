"""Brings the jobs that an older rltrain has stored up to date. `tuning/` does so for a search."""

from pathlib import Path
from typing import Any

from rltrain.config.migrations import upgraded
from rltrain.sweeps.job import Job


def upgraded_job(config: dict[str, Any], directory: str | None) -> dict[str, Any]:
    """A config in `sweep.json`. Before `env.workdir`, own envs ran in the sweep's `directory`."""
    env = config["env"]
    is_own = ":" in str(env.get("id")) or env.get("wrappers") or env.get("tasks")
    if is_own and "workdir" not in env:
        config = config | {"env": env | {"workdir": directory}}
    return upgraded(config)


def unlisted_jobs(folder: Path) -> dict[str, Job]:
    """A sweep from before `sweep.json` has only its runs, which hold their own configs."""
    names = sorted(path.parent.name for path in folder.glob("*/run.json"))
    return {name: Job(name, {}) for name in names}
