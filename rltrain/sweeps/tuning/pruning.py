"""Gives up a trial whose periodic evaluations trail those of the others."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from optuna.pruners import SuccessiveHalvingPruner

from rltrain.sweeps.tuning.journal import Journal
from rltrain.sweeps.tuning.plan import EVALUATIONS, Objective


@dataclass
class Referee:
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
        if mark <= max(reported, default=0):  # as after a resume from an older checkpoint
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
