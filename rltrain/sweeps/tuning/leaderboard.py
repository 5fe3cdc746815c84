"""Where a search stands: its best trials, their reruns on fresh seeds, and the winner."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from rltrain.runs.terminal import format_score
from rltrain.sweeps.tuning.journal import Journal, TrialInfo
from rltrain.sweeps.tuning.plan import SearchPlan

RERUNS_FOLDER = "reruns"
_TRIES_FOR_A_LOGGED_KEY = 5


@dataclass(frozen=True)
class Rerun:
    """One of the best trials, or the untuned default, on fresh seeds."""

    trial: TrialInfo | None  # None for the default
    runs: dict[str, int]  # the folder and the seed of each
    scores: dict[str, float]  # of those that have finished
    causes: dict[str, str]  # of those that have failed
    excess: float  # of the mean cost over a limit, or 0

    @property
    def label(self) -> str:
        """Its name in tables and figures."""
        return f"trial {self.trial.number}" if self.trial else "default"

    @property
    def mean(self) -> float | None:
        """Its score once every seed has ended, unless most of them have failed."""
        has_enough = not self.waiting() and len(self.scores) >= len(self.causes)
        return fmean(self.scores.values()) if has_enough else None

    def waiting(self) -> dict[str, int]:
        """The runs that have not ended."""
        ended = self.scores.keys() | self.causes.keys()
        return {name: seed for name, seed in self.runs.items() if name not in ended}


class Leaderboard:
    """The journal of the search `plan`, as it is at this moment."""

    def __init__(self, plan: SearchPlan, journal: Journal) -> None:
        self.plan, self.trials, self._notes = plan, journal.trials(), journal.notes()
        self.counts = Counter(trial.status for trial in self.trials)
        finished = [trial for trial in self.trials if trial.status == "finished"]
        # As for best.pt, a score counts only inside a cost limit.
        self.ranked = sorted(finished, key=lambda t: (t.excess, plan.objective.loss(t.score or 0)))

    def given_up(self) -> str | None:
        """Why no more trials start, if the search cannot succeed."""
        rate = self.plan.sweeper.max_failure_rate
        if self.counts["failed"] > rate * self.plan.options.trials:
            return f"More trials have failed than hydra.sweeper.max_failure_rate={rate} allows."
        tries = _TRIES_FOR_A_LOGGED_KEY if self.plan.objective.is_logged else 1
        has_tried = self.counts["failed"] >= min(tries, self.plan.options.trials)
        return self._notes.get("no score") if has_tried and not self.ranked else None

    def wants_a_trial(self) -> bool:
        return len(self.trials) < self.plan.options.trials and not self.given_up()

    def trials_have_ended(self) -> bool:
        """Whether no trial runs, and none is to start."""
        return not (self.counts["unfinished"] or self.wants_a_trial())

    def reruns(self) -> list[Rerun]:
        """The best trials and the default, once the trials have ended."""
        count = self.plan.options.reruns
        if not (count and self.ranked and self.trials_have_ended()) or self.given_up():
            return []
        return [self._rerun(trial) for trial in (*self.ranked[:count], None)]

    def is_complete(self) -> bool:
        """Whether nothing is left to run."""
        return self.trials_have_ended() and not any(each.waiting() for each in self.reruns())

    def winner(self) -> Rerun | None:
        """The best on fresh seeds, once all reruns have ended.

        The default wins a tie, but not by the failure of a trial's reruns.
        """
        reruns, loss = self.reruns() if self.is_complete() else [], self.plan.objective.loss
        scored = [each for each in reruns if each.mean is not None]
        best = min(scored, key=lambda r: (r.excess, loss(r.mean or 0), bool(r.trial)), default=None)
        return best if best and (best.trial or len(scored) == len(reruns)) else None

    def best_so_far(self) -> str:
        """A few words on the leading trial, or none."""
        if not self.ranked:
            return ""
        return f"best {format_score(self.ranked[0].score or 0)} (trial {self.ranked[0].number})"

    def _rerun(self, trial: TrialInfo | None) -> Rerun:
        stem = f"trial={trial.number}" if trial else "default"
        runs = {f"{RERUNS_FOLDER}/{stem},seed={seed}": seed for seed in self.plan.fresh_seeds()}
        ended = {name: self._notes[name] for name in runs if self._notes.get(name)}
        scores = {name: each["score"] for name, each in ended.items() if "score" in each}
        causes = {name: each["cause"] for name, each in ended.items() if "cause" in each}
        excess = fmean([ended[name]["excess"] for name in scores] or [0.0])
        return Rerun(trial, runs, scores, causes, max(excess, 0.0))
