"""Tells the user of each trial and rerun that ends, whichever worker has run it."""

from rltrain.runs.terminal import format_score
from rltrain.sweeps.display import Display
from rltrain.sweeps.tuning.journal import Journal, TrialRecord
from rltrain.sweeps.tuning.plan import Plan
from rltrain.sweeps.tuning.standings import Standings


class Progress:
    """Reports on `display` what the journal has gained since the last `update`."""

    def __init__(self, plan: Plan, journal: Journal, display: Display) -> None:
        self._plan, self._journal, self._display = plan, journal, display
        self._told: set[int | str] = set()
        self._news()  # that of an earlier process

    def update(self) -> None:
        """Print a line for each trial or rerun that has ended."""
        for line in self._news():
            self._display.say(line)

    def _news(self) -> list[str]:
        standings, lines = Standings(self._plan, self._journal), []
        best = standings.best_so_far()
        ended = [each for each in standings.trials if each.status != "unfinished"]
        self._display.count(len(ended), best and f", {best}")
        for trial in ended:
            if self._is_new(trial.index):
                which = f"trial {trial.number} of {self._plan.options.trials}"
                lines.append(f"{which} {self._outcome(trial)}{best and '; '}{best}")
        reruns, name = standings.reruns(), self._plan.objective.name
        total = sum(len(each.runs) for each in reruns)
        done = total - sum(len(each.waiting()) for each in reruns)
        if done < total and self._is_new("reruns"):
            lines.append(f"Rerunning {', '.join(each.label for each in reruns)} on fresh seeds")
        for rerun in reruns:
            for run, seed in rerun.runs.items():
                if run not in rerun.waiting() and self._is_new(run):
                    score = rerun.scores.get(run)
                    outcome = "failed" if score is None else f"{name} {format_score(score)}"
                    lines.append(f"rerun {done} of {total}: {rerun.label}, seed {seed}, {outcome}")
        return lines

    def _is_new(self, event: int | str) -> bool:
        is_new = event not in self._told
        self._told.add(event)
        return is_new

    def _outcome(self, trial: TrialRecord) -> str:
        if trial.score is None:
            return trial.status
        when = f" at step {trial.steps:,}" if trial.status == "pruned" else ""
        return f"{trial.status}{when}, {self._plan.objective.name} {format_score(trial.score)}"
