"""A search with Optuna: its study in the sweep's folder, going on with it, and its winner."""

from typing import Any
from urllib.parse import quote

import optuna
from optuna.trial import TrialState

from rltrain.errors import BadInput
from rltrain.runs.terminal import format_score
from rltrain.runtime.storage import write_text
from rltrain.sweeps.execution import Execution
from rltrain.sweeps.job import Job, JobResult
from rltrain.system.console import show

_STUDY_FILE = "study.db"


class Search:
    """The study `name`, whose trials are jobs of `execution`. `values` are those of one trial."""

    def __init__(
        self, execution: Execution, values: dict[str, Any], name: str, direction: str
    ) -> None:
        self._execution, self._folder = execution, execution.folder
        self._name, self._direction = name, direction
        if not values["eval"]["episodes"]:
            raise BadInput("A search needs each trial's final return. Remove eval.episodes=0.")
        if (self._folder.path / _STUDY_FILE).exists() and not values["resume"]:
            raise BadInput(
                f"{self._folder.shown} already holds a search. "
                "Add resume=auto to continue it, or choose another dir."
            )
        self.storage = f"sqlite:///file:{quote(str(self._folder.path / _STUDY_FILE))}?uri=true"
        optuna.logging.set_verbosity(optuna.logging.ERROR)  # the sweep reports each trial itself

    def catch_up(self) -> int:
        """Finish the trials that were cut off. Returns the number of the next trial."""
        self._study = study = optuna.create_study(
            storage=self.storage,
            study_name=self._name,
            direction=self._direction,
            load_if_exists=True,
        )
        jobs, cut_off = self._jobs(), {}
        for trial in study.trials:
            if job := jobs.get(trial.number):
                self._execution.results[job.name] = self._earlier_result(job, trial.state)
            if trial.state is TrialState.RUNNING and job:
                cut_off[trial.number] = Job(
                    job.name, job.values | {"resume": "auto"}, environment=job.environment
                )
            elif trial.state is TrialState.RUNNING:
                study.tell(trial.number, state=TrialState.FAIL)
        if cut_off:
            results = self._execution.run(self._execution.check(list(cut_off.values())))
            for number, result in zip(cut_off, results, strict=True):
                if result.status == "finished":
                    study.tell(number, result.score)
                elif result.status == "failed":
                    study.tell(number, state=TrialState.FAIL)
        return len(study.trials)

    def has_winner(self) -> bool:
        """Whether any trial has a score."""
        return any(trial.state is TrialState.COMPLETE for trial in self._study.trials)

    def write_best(self) -> None:
        """Copy the best trial's config to `best.yaml`."""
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

    def _earlier_result(self, job: Job, state: TrialState) -> JobResult:
        result = JobResult.read(self._folder.path / job.name)
        if state is TrialState.FAIL and result.status != "failed":
            return JobResult("failed", result.step)
        return result
