"""A search with Optuna: its study in the sweep's folder, going on with it, and its winner."""

import logging
from typing import Any
from urllib.parse import quote

import optuna
from omegaconf import DictConfig, OmegaConf
from optuna.trial import TrialState

from rltrain.cli.output import show
from rltrain.cli.sweeps.execution import Execution
from rltrain.cli.sweeps.space import refuse_runaway
from rltrain.errors import BadInput
from rltrain.runs.terminal import format_score
from rltrain.runtime.storage import write_text
from rltrain.sweeps.job import Job, Outcome

_STUDY_FILE = "study.db"


class Search:
    def __init__(self, execution: Execution, values: dict[str, Any]) -> None:
        """Checks and completes the sweeper's settings. `values` are those of one trial."""
        self._execution, self._folder = execution, execution.folder
        self._settings: DictConfig = execution.config.hydra.sweeper
        settings, self._resume = self._settings, bool(values["resume"])
        if settings.storage:
            raise BadInput(f"The study is kept in dir, as {_STUDY_FILE}. Remove the storage key.")
        if OmegaConf.is_list(settings.direction):
            raise BadInput("A search has one objective, the final return. Give one direction.")
        if min(settings.n_trials, settings.n_jobs) < 1:
            raise BadInput("hydra.sweeper.n_trials and hydra.sweeper.n_jobs should be at least 1.")
        refuse_runaway(settings.n_trials)
        if not values["eval"]["episodes"]:
            raise BadInput("A search needs each trial's final return. Remove eval.episodes=0.")
        if (self._folder.path / _STUDY_FILE).exists() and not self._resume:
            raise BadInput(
                f"{self._folder.shown} already holds a search. "
                "Add resume=auto to continue it, or choose another dir."
            )
        settings.storage = f"sqlite:///file:{quote(str(self._folder.path / _STUDY_FILE))}?uri=true"
        settings.study_name = settings.study_name or "rltrain"
        settings.n_jobs = execution.limits.jobs or settings.n_jobs
        if execution.is_local:
            execution.limits = execution.limits.model_copy(update={"jobs": settings.n_jobs})
        # The sweep reports each trial itself.
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.ERROR)

    def catch_up(self) -> int:
        """Finish the trials that were cut off. Returns the number of the next trial."""
        direction = self._settings.direction
        self._study = study = optuna.create_study(
            storage=self._settings.storage,
            study_name=self._settings.study_name,
            direction=getattr(direction, "name", direction),
            load_if_exists=True,
        )
        jobs, cut_off = self._jobs(), {}
        for trial in study.trials:
            if job := jobs.get(trial.number):
                self._execution.outcomes[job.name] = self._earlier_outcome(job, trial.state)
            if trial.state is TrialState.RUNNING and job:
                cut_off[trial.number] = Job(
                    job.name, job.values | {"resume": "auto"}, environment=job.environment
                )
            elif trial.state is TrialState.RUNNING:
                study.tell(trial.number, state=TrialState.FAIL)
        if cut_off:
            outcomes = self._execution.run(self._execution.check(list(cut_off.values())))
            for number, outcome in zip(cut_off, outcomes, strict=True):
                if outcome.status == "finished":
                    study.tell(number, outcome.score)
                elif outcome.status == "failed":
                    study.tell(number, state=TrialState.FAIL)
        if self._settings.sampler.get("seed") is not None:  # it would draw the same trials again
            self._settings.sampler.seed += len(study.trials)
        self._settings.n_trials = max(self._settings.n_trials - len(study.trials), 0)
        return len(study.trials)

    def has_winner(self) -> bool:
        return any(trial.state is TrialState.COMPLETE for trial in self._study.trials)

    def write_best(self) -> None:
        if not self.has_winner():
            return
        best = self._study.best_trial
        name, score = self._jobs()[best.number].name, format_score(best.values[0])
        config = (self._folder.path / name / "config.yaml").read_text(encoding="utf-8")
        heading = f"# The best trial of the search: {name}, with a final return of {score}.\n"
        write_text(self._folder.path / "best.yaml", heading + config)
        show(f"Best: {name}, with {score}. Its config is {self._folder.shown / 'best.yaml'}")

    def _jobs(self) -> dict[int, Job]:
        return {
            int(name.partition(",")[0].removeprefix("trial=")): job
            for name, job in self._folder.jobs().items()
            if name.startswith("trial=")
        }

    def _earlier_outcome(self, job: Job, state: TrialState) -> Outcome:
        outcome = Outcome.read(self._folder.path / job.name)
        if state is TrialState.FAIL and outcome.status != "failed":
            return Outcome("failed", outcome.step)
        return outcome
