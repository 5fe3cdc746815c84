"""Checks and completes the settings of Hydra's Optuna sweeper."""

import logging
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rltrain.cli.hydra.sweeping.swept_keys import refuse_runaway
from rltrain.errors import BadInput
from rltrain.sweeps.execution import Execution
from rltrain.sweeps.search import Search


def make_search(settings: DictConfig, execution: Execution, values: dict[str, Any]) -> Search:
    """The search that `settings` describe, with them pointed at its study."""
    if settings.storage:
        raise BadInput("The study is kept in dir, as study.db. Remove the storage key.")
    if OmegaConf.is_list(settings.direction):
        raise BadInput("A search has one objective, the final return. Give one direction.")
    if min(settings.n_trials, settings.n_jobs) < 1:
        raise BadInput("hydra.sweeper.n_trials and hydra.sweeper.n_jobs should be at least 1.")
    refuse_runaway(settings.n_trials)
    settings.study_name = settings.study_name or "rltrain"
    direction = getattr(settings.direction, "name", settings.direction)
    search = Search(execution, values, settings.study_name, direction)
    settings.storage = search.storage
    settings.n_jobs = execution.limits.jobs or settings.n_jobs
    if execution.is_local:
        execution.limits = execution.limits.model_copy(update={"jobs": settings.n_jobs})
    # The sweep reports each trial itself.
    logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.ERROR)
    return search


def skip_trials(settings: DictConfig, done: int) -> None:
    """Make the sweeper go on after the `done` trials of an earlier process."""
    if settings.sampler.get("seed") is not None:  # it would draw the same trials again
        settings.sampler.seed += done
    settings.n_trials = max(settings.n_trials - done, 0)
