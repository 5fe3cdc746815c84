"""A search's Optuna study, in a file to which all of its workers append, and its pruner."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import optuna
from filelock import Timeout
from optuna.pruners import SuccessiveHalvingPruner
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from rltrain.runtime.storage import DamagedFile
from rltrain.sweeps.tuning.plan import EVALUATIONS, Objective
from rltrain.system.locks import Lock

JOURNAL_FILE = "study.log"
_STATUSES = {
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


@dataclass(frozen=True)
class TrialInfo:
    """What the journal says of a trial. Most of it is in Optuna's user attributes."""

    index: int  # Optuna's number for it, from 0
    number: int  # the one that the user sees
    status: str  # finished, pruned, failed, or unfinished
    score: float | None  # of a pruned trial, that of its last evaluation
    words: list[str]  # its `key=value` words
    runs: dict[str, int]  # the folder and the seed of each
    steps: int  # taken by all of them, once it has ended
    planned_steps: int | None  # set when it is to be pruned
    excess: float  # of its mean cost over a limit, or 0
    cause: str | None  # of a failure

    @classmethod
    def of(cls, trial: FrozenTrial) -> "TrialInfo":
        notes = trial.user_attrs
        return cls(
            trial.number,
            notes.get("number", trial.number),
            _STATUSES.get(trial.state, "unfinished"),
            trial.value,
            notes.get("words", []),
            notes.get("runs", {}),
            notes.get("steps", 0),
            notes.get("planned_steps"),
            notes.get("excess", 0.0),
            notes.get("cause"),
        )


class Journal:
    """The study `name` in the file at `path`. Each process, and each thread, opens its own."""

    def __init__(self, path: Path, name: str) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)  # the search reports each trial itself
        self.path, self._name = path, name
        self.lock = _AppendLock(path)  # while it is held, no other process writes
        lock: Any = self.lock
        try:
            self._storage = JournalStorage(JournalFileBackend(str(path), lock))
        except (json.JSONDecodeError, UnicodeError, KeyError):
            raise DamagedFile(
                f"{path} is damaged. Restore it, or start a new search in another dir."
            ) from None

    def create(self, lower_leads: bool) -> None:
        """Start the study, unless the file holds it."""
        with self.lock:
            if not self._storage.get_all_studies():
                direction = StudyDirection.MINIMIZE if lower_leads else StudyDirection.MAXIMIZE
                optuna.create_study(
                    storage=self._storage, study_name=self._name, direction=direction
                )

    def study(self, sampler: Any = None, pruner: Any = None) -> optuna.Study:
        """The study, which draws trials with `sampler` and judges them with `pruner`."""
        sampler = sampler or optuna.samplers.RandomSampler()
        return optuna.load_study(
            study_name=self._name, storage=self._storage, sampler=sampler, pruner=pruner
        )

    def trial(self, study: optuna.Study, index: int) -> optuna.Trial:
        """An unfinished trial, which another process may have begun."""
        study_id = self._storage.get_study_id_from_name(self._name)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, index)
        return optuna.Trial(study, trial_id)

    def frozen_trials(self) -> list[FrozenTrial]:
        """All trials so far, as Optuna has them."""
        return self.study().get_trials(deepcopy=False)

    def trials(self) -> list[TrialInfo]:
        """All trials so far, in the order of their numbers."""
        return list(map(TrialInfo.of, self.frozen_trials()))

    def notes(self) -> dict[str, Any]:
        """The study's user attributes."""
        return self.study().user_attrs

    def note(self, key: str, value: Any) -> None:
        """Set one of the study's user attributes."""
        self.study().set_user_attr(key, value)


class _AppendLock:
    """Unlike Optuna's own locks it ends with a killed process, and may be taken twice."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._depth = journal, 0
        self._lock = Lock(journal.with_name(f".{journal.name}.lock"))

    def acquire(self) -> bool:
        while not self._depth:
            with suppress(Timeout):
                self._lock.acquire()
                self._drop_torn_line()
                break
        self._depth += 1
        return True

    def release(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._lock.release()

    __enter__, __exit__ = acquire, release

    def _drop_torn_line(self) -> None:
        """A full disk or a power cut leaves half a line, which would spoil the next one."""
        with self._journal.open("r+b") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            if file.read() not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)


@dataclass
class Pruner:
    """Watches one run of a trial, from inside that run's process.

    Optuna's "step" counts tenths of a run, and goes on counting through the trial's later seeds.
    After 2, 4, 8, 16 and so on, the better half of the trials that have come so far go on.
    """

    journal_path: Path
    study_name: str
    objective: Objective
    index: int  # of the trial
    seeds_before: int  # that have finished
    seeds: int
    steps: int  # of one run

    def __call__(self, row: dict[str, float]) -> bool:
        """Whether the run may go on after this row of its metrics."""
        tenth = int(row["step"]) * EVALUATIONS // self.steps
        value = self.objective.in_row(row) if "eval/return" in row else None
        if value is None or not (math.isfinite(value) and 0 < tenth < EVALUATIONS):
            return True
        journal, mark = self._journal, self.seeds_before * EVALUATIONS + tenth
        reported = journal.frozen_trials()[self.index].intermediate_values
        if mark <= max(reported, default=0):  # as after a resume from an earlier checkpoint
            return True
        mean_before = reported.get(mark - EVALUATIONS, value)
        pruner = SuccessiveHalvingPruner(min_resource=2, reduction_factor=2)
        trial = journal.trial(journal.study(pruner=pruner), self.index)
        trial.report(mean_before + (value - mean_before) / (self.seeds_before + 1), mark)
        if is_pruned := trial.should_prune():
            trial.set_user_attr("planned_steps", self.steps * self.seeds)
        return not is_pruned

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self.journal_path, self.study_name)
