"""What a search says and leaves: a line for each trial, a summary, `trials.csv` and `best.yaml`."""

import sys
from contextlib import suppress
from pathlib import Path
from statistics import stdev
from typing import Any

from rltrain.reports.text import aligned, counted, printable
from rltrain.runs.csv_files import write_rows
from rltrain.runs.terminal import format_score
from rltrain.runtime.storage import write_text
from rltrain.sweeps.display import Display
from rltrain.sweeps.tuning.journal import Journal, TrialInfo
from rltrain.sweeps.tuning.leaderboard import RERUNS_FOLDER, Leaderboard, Rerun
from rltrain.sweeps.tuning.plan import SearchPlan
from rltrain.system.console import quoted, show


class Progress:
    """Reports on `display` what the journal has gained since the last `update`."""

    def __init__(self, plan: SearchPlan, journal: Journal, display: Display) -> None:
        self._plan, self._journal, self._display = plan, journal, display
        self._told: set[int | str] = set()
        self._news()  # that of an earlier process

    def update(self) -> None:
        """Print a line for each trial or rerun that has ended."""
        for line in self._news():
            self._display.say(line)

    def _news(self) -> list[str]:
        board, lines = Leaderboard(self._plan, self._journal), []
        best = board.best_so_far()
        ended = [each for each in board.trials if each.status != "unfinished"]
        self._display.count(len(ended), best and f", {best}")
        for trial in ended:
            if self._is_new(trial.index):
                which = f"trial {trial.number} of {self._plan.options.trials}"
                lines.append(f"{which} {self._outcome(trial)}{best and '; '}{best}")
        reruns, name = board.reruns(), self._plan.objective.name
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

    def _outcome(self, trial: TrialInfo) -> str:
        if trial.score is None:
            return trial.status
        when = f" at step {trial.steps:,}" if trial.status == "pruned" else ""
        return f"{trial.status}{when}, {self._plan.objective.name} {format_score(trial.score)}"


def write_results(folder: Path, board: Leaderboard) -> None:
    """Bring `trials.csv` and `best.yaml` up to date."""
    if board.trials:
        write_rows(folder / "trials.csv", list(map(_row, board.trials)))
    if best := _best(board):
        run, verdict = best
        if (config := folder / run / "config.yaml").exists():  # the user may have made room
            write_text(folder / "best.yaml", f"# {verdict}\n{config.read_text(encoding='utf-8')}")


def settings_of(trial: TrialInfo) -> dict[str, str]:
    """The value of each key that was drawn for the trial."""
    pairs = (word.lstrip("+").partition("=") for word in trial.words)
    return {key: value for key, _, value in pairs}


def print_summary(shown: Path, board: Leaderboard) -> None:
    """Print how the trials have ended, the reruns' scores, and the best settings."""
    failures = {f"trial {each.number}": each.cause for each in board.trials}
    for rerun in board.reruns():
        failures |= rerun.causes
    for name, cause in failures.items():
        if cause:
            show(f"Error in {name}: {cause}", sys.stderr)
    kinds = ", ".join(f"{count} {status}" for status, count in sorted(board.counts.items()))
    show(f"{counted(len(board.trials), 'trial')}{kinds and ': '}{kinds}.{_savings(board)}")
    if board.is_complete() and (reruns := board.reruns()):
        name, seeds = board.plan.objective.name, len(reruns[0].runs)
        header = ["", f"{name} in the search", f"on {counted(seeds, 'fresh seed')}", "deviation"]
        show(aligned([header, *map(_cells, reruns)], numeric=header[1:]))
    if best := _best(board):
        winner = board.winner()
        trial = winner.trial if winner else board.ranked[0]
        show(printable(best[1]))
        if trial:
            words = (quoted(f"{key}={value}") for key, value in settings_of(trial).items())
            show(printable(f"  {' '.join(words)}"))
        show(printable(f"Its config is {shown / 'best.yaml'}"))


def print_next_steps(shown: Path, board: Leaderboard) -> None:
    plan = board.plan
    if any(each.causes for each in board.reruns()):
        show(f"To repeat the reruns that have failed: rltrain resume {quoted(str(shown))}")
    if board.ranked:
        show(printable(f"The trials are in {shown / 'trials.csv'} and {shown / 'search.png'}"))
        seeds = ",".join(map(str, plan.unseen_seeds(5)))
        show(f"Next:\n  rltrain -m {quoted(str(shown / 'best.yaml'))} seed={seeds}")
    if board.winner():
        words = [str(shown / RERUNS_FOLDER)]
        words += [f"metric={plan.objective.name}"] * (plan.objective.name != "return")
        words += [f"better={plan.options.better}"] * bool(plan.options.better)
        show(printable(f"  rltrain compare {' '.join(map(quoted, words))}"))


def _row(trial: TrialInfo) -> dict[str, Any]:
    row = {"trial": trial.number, "status": trial.status, "steps": trial.steps}
    values = {key: _as_number(text) for key, text in settings_of(trial).items()}
    if "steps" in values:  # the column of that name has the steps that were taken
        values["config.steps"] = values.pop("steps")
    return row | {"score": trial.score} | values


def _as_number(text: str) -> str | float:
    """A CSV file quotes text that starts with a minus sign."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _best(board: Leaderboard) -> tuple[str, str] | None:
    """The run whose config is the best so far, and a sentence that says so."""
    name = board.plan.objective.name
    if winner := board.winner():
        who = winner.label if winner.trial else "the untuned default"
        score = f"{name} {format_score(winner.mean or 0)} on fresh seeds"
        run = next(iter((winner.trial or winner).runs))
        return run, f"Best: {who}, with {score}{_over_limit(winner.excess)}."
    if not board.ranked:
        return None
    trial = board.ranked[0]
    score = f"{name} {format_score(trial.score or 0)} in the search{_over_limit(trial.excess)}"
    return next(iter(trial.runs)), f"Best: trial {trial.number}, with {score}. That flatters it."


def _over_limit(excess: float) -> str:
    return f", {format_score(excess)} over the cost limit" if excess else ""


def _savings(board: Leaderboard) -> str:
    if not board.counts["pruned"]:
        return ""
    taken = sum(each.steps for each in board.trials)
    planned = sum(max(each.planned_steps or 0, each.steps) for each in board.trials)
    return f" Pruning saved {1 - taken / planned:.0%} of their {planned:,} steps."


def _cells(rerun: Rerun) -> list[str]:
    searched = format_score(rerun.trial.score or 0) if rerun.trial else "-"
    if rerun.mean is None:
        return [rerun.label, searched, f"{len(rerun.causes)} failed", "-"]
    deviation = format_score(stdev(rerun.scores.values())) if len(rerun.scores) > 1 else "-"
    label = rerun.label + _over_limit(rerun.excess)
    label += f", {len(rerun.causes)} failed" if rerun.causes else ""
    return [label, searched, format_score(rerun.mean), deviation]
