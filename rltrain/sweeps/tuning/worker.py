"""A search's worker: takes the next trial or rerun from the journal whenever it has room."""

import shutil
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from filelock import Timeout
from optuna.exceptions import ExperimentalWarning
from optuna.trial import TrialState

from rltrain.errors import BadInput
from rltrain.runs.folder import RunFolder, folder_name
from rltrain.runtime.stopping import TRY_AGAIN, Stop
from rltrain.sweeps.job import Job, JobResult
from rltrain.sweeps.pool import Pool
from rltrain.sweeps.tuning.journal import Journal, Pruner, TrialInfo
from rltrain.sweeps.tuning.leaderboard import Leaderboard, Rerun
from rltrain.sweeps.tuning.plan import NotFinite, SearchPlan
from rltrain.sweeps.tuning.results import write_results
from rltrain.system.locks import Lock

_SECONDS_BETWEEN_LOOKS = 1.0  # of an idle worker, at the journal
_LEAST_ROOM = 2**20  # bytes; with less, a full disk may be behind any failure

FULL_DISK = Stop("a full disk", 1)

Announce = Callable[[Job, JobResult | None], None]


@dataclass(frozen=True)
class _Claim:
    """A trial or a rerun that is this worker's. If the worker dies, another takes it over."""

    lock: Lock
    trial: int | None = None  # its index; None for a rerun


class Worker:
    """Runs the search `plan` in `pool`. Any number of workers can share one `journal`.

    `announce` hears of each job's start, and of its end once the journal has that.
    """

    def __init__(self, plan: SearchPlan, journal: Journal, pool: Pool, announce: Announce) -> None:
        self._plan, self._journal, self._pool, self._announce = plan, journal, pool, announce
        self._folder = journal.path.parent
        self._claims: dict[str, _Claim] = {}  # by the name of the job that runs
        self._stop: Stop | None = None  # of a job, which stops the worker too

    def run(self, must_stop: Callable[[], object]) -> Stop | None:
        """Work until nothing is left or `must_stop`. Returns why a job has stopped, if one has."""

        def stopping() -> bool:
            return bool(self._stop or must_stop())

        next_look = 0.0
        with closing(self), closing(self._pool) as pool:
            while True:
                if time.monotonic() >= next_look:
                    while pool.has_room() and not stopping() and self._take_work():
                        pass
                    next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
                    # While others work, it stays to take over from them, and for the reruns.
                    if not pool.is_busy() and self._leaderboard().is_complete():
                        return self._stop
                if stopping() and not pool.is_busy():
                    return self._stop
                for job, result in pool.wait(stopping()):
                    self._end(job, result, stopping())
                    self._announce(job, result)
                    next_look = 0.0

    def close(self) -> None:
        """Leave what it has not ended to other workers."""
        while self._claims:
            self._claims.popitem()[1].lock.release()

    def _leaderboard(self) -> Leaderboard:
        return Leaderboard(self._plan, self._journal)

    def _take_work(self) -> bool:
        """Start a trial that was cut off, a new trial or a rerun. False if there is none."""
        with self._journal.lock:
            board = self._leaderboard()
            claim = self._claim_trial(board)
        if claim:
            self._advance(claim)
            return True
        for rerun in board.reruns():
            for name, seed in rerun.waiting().items():
                if lock := self._lock(name, [name]):
                    self._start_rerun(_Claim(lock), rerun, name, seed)
                    return True
        return False

    def _claim_trial(self, board: Leaderboard) -> _Claim | None:
        free = {t.index: list(t.runs) for t in board.trials if t.status == "unfinished"}
        if board.wants_a_trial():
            free[len(board.trials)] = []
        for index, runs in free.items():
            if lock := self._lock(str(index), runs):
                if not runs:
                    self._draw(index)
                return _Claim(lock, index)
        return None

    def _lock(self, name: str, runs: list[str]) -> Lock | None:
        """The lock on this piece of work, unless someone is at it."""
        path = self._folder / ".claims" / folder_name(name)
        path.parent.mkdir(exist_ok=True)
        lock = Lock(path)
        # The run of a worker that was killed takes a moment to save.
        if lock.is_held() or any(RunFolder(self._folder / run).is_claimed() for run in runs):
            return None
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock

    def _draw(self, index: int) -> None:
        """Give the trial its words. If a kill came in the middle of this, it exists already."""
        space, trials = self._plan.space, self._journal.frozen_trials()
        # Optuna would call the same features experimental at every trial.
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study = self._journal.study(space.samplers.after(trials[:index]))
            trial = self._journal.trial(study, index) if index < len(trials) else study.ask()
            words = space.suggest(trial)
        number = index + 1 if self._plan.is_tune else index
        trial.set_user_attr("number", number)
        trial.set_user_attr("words", words)
        runs = {space.name(number, words, seed): seed for seed in self._plan.seeds}
        trial.set_user_attr("runs", runs)

    def _advance(self, claim: _Claim, may_start: bool = True) -> None:
        """Start the trial's next seed, or end the trial if it has none to run."""
        assert claim.trial is not None
        trial = self._journal.trials()[claim.trial]
        if trial.planned_steps is not None:
            return self._end_trial(claim, TrialState.PRUNED)
        for place, (name, seed) in enumerate(trial.runs.items()):
            if JobResult.read(self._folder / name).status == "finished":
                continue
            if not may_start:
                return claim.lock.release()
            try:
                job = self._plan.space.job(name, trial.words, seed)
            except BadInput as error:  # it fails this trial alone
                return self._end_trial(claim, TrialState.FAIL, cause=str(error))
            ending = f", seed {seed}" if len(trial.runs) > 1 else ""
            job = replace(job, callback=self._pruner(trial, place, job))
            return self._start(claim, job, f"trial {trial.number}{ending}")
        return self._score_trial(claim, trial)

    def _pruner(self, trial: TrialInfo, seeds_before: int, job: Job) -> Pruner | None:
        plan, steps = self._plan, int(job.values["steps"])
        if not plan.options.prune:
            return None
        study = self._journal.path, plan.study_name, plan.objective
        return Pruner(*study, trial.index, seeds_before, len(trial.runs), steps)

    def _start_rerun(self, claim: _Claim, rerun: Rerun, name: str, seed: int) -> None:
        if self._journal.notes().get(name):  # another worker has ended it just now
            return claim.lock.release()
        words = rerun.trial.words if rerun.trial else []
        job = self._plan.space.job(name, words, seed, rerun.label)
        return self._start(claim, job, f"{rerun.label}, seed {seed}")

    def _start(self, claim: _Claim, job: Job, short_name: str) -> None:
        self._claims[job.name] = claim
        self._announce(job, None)
        self._pool.start(job, short_name)

    def _end(self, job: Job, result: JobResult, stopping: bool) -> None:
        claim = self._claims.pop(job.name)
        trial = None if claim.trial is None else self._journal.trials()[claim.trial]
        if trial and (result.status == "finished" or trial.planned_steps is not None):
            self._advance(claim, may_start=not stopping)
        elif result.status == "failed" and (result.lacked_room or self._disk_is_full()):
            self._stop = FULL_DISK
            claim.lock.release()
        elif result.status not in ("finished", "failed"):
            self._stop = self._stop or result.stop or Stop("a stop of one job", TRY_AGAIN)
            claim.lock.release()
        elif trial:
            self._end_trial(claim, TrialState.FAIL, cause=result.cause)
        else:
            self._end_rerun(claim, job.name, result)

    def _disk_is_full(self) -> bool:
        usage = shutil.disk_usage(self._folder)
        return usage.free < _LEAST_ROOM and usage.total > 0  # some mounts report no size

    def _score_trial(self, claim: _Claim, trial: TrialInfo) -> None:
        try:
            runs = [self._plan.objective.read(self._folder / name) for name in trial.runs]
        except BadInput as error:
            if not isinstance(error, NotFinite):
                self._journal.note("no score", str(error))  # other trials may have none either
            return self._end_trial(claim, TrialState.FAIL, cause=str(error))
        score, excess = map(fmean, zip(*runs, strict=True))
        return self._end_trial(claim, TrialState.COMPLETE, score, excess=max(excess, 0.0))

    def _end_trial(
        self, claim: _Claim, state: TrialState, score: float | None = None, **notes: Any
    ) -> None:
        assert claim.trial is not None
        journal = self._journal
        runs = [RunFolder(self._folder / name) for name in journal.trials()[claim.trial].runs]
        started = [run for run in runs if run.holds_run()]
        for run in started if state is TrialState.PRUNED else ():
            run.update_info(status="pruned")
        notes["steps"] = sum(run.read_info()["step"] for run in started)
        with journal.lock:
            study = journal.study()
            trial = journal.trial(study, claim.trial)
            for key, value in notes.items():
                trial.set_user_attr(key, value)
            if notes.get("excess"):  # the sampler then steers away from it
                trial.set_constraint("cost_limit", notes["excess"])
            study.tell(trial, score, state)
            claim.lock.release()
            write_results(self._folder, self._leaderboard())

    def _end_rerun(self, claim: _Claim, name: str, result: JobResult) -> None:
        note: dict[str, Any] = {"cause": result.cause or "It has failed."}
        if result.status == "finished":
            try:
                score, excess = self._plan.objective.read(self._folder / name)
                note = {"score": score, "excess": excess}
            except BadInput as error:
                note = {"cause": str(error)}
        with self._journal.lock:
            self._journal.note(name, note)
            claim.lock.release()
            write_results(self._folder, self._leaderboard())
