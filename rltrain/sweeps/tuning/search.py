"""Sees a search through: opens its journal, has it worked on, and reports."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import psutil

from rltrain.errors import RunFailure
from rltrain.runtime.stopping import TRY_AGAIN, Stop
from rltrain.sweeps.display import Display, print_table
from rltrain.sweeps.job import Job, JobResult, Order
from rltrain.sweeps.migrations import OLD_STUDY_FILE, migrate
from rltrain.sweeps.pool import InProcess, Pool
from rltrain.sweeps.remote import outlasting_signals
from rltrain.sweeps.runner import Execution
from rltrain.sweeps.tuning.journal import JOURNAL_FILE, Journal
from rltrain.sweeps.tuning.leaderboard import Standings
from rltrain.sweeps.tuning.plan import Plan
from rltrain.sweeps.tuning.results import Progress, print_next_steps, print_summary, write_results
from rltrain.sweeps.tuning.worker import FULL_DISK, Worker
from rltrain.system.console import quoted, show

_SECONDS_BETWEEN_LOOKS = 1.0


class Search:
    """The search `plan`, in the folder of `execution`, which has started."""

    def __init__(self, plan: Plan, execution: Execution) -> None:
        self._plan, self._execution, self._folder = plan, execution, execution.folder
        self._stop: Stop | None = None
        path, lower_leads = self._folder.path / JOURNAL_FILE, plan.objective.lower_leads
        if path.with_name(OLD_STUDY_FILE).exists() and not path.exists():
            migrate(path, plan.study_name, lower_leads, self._folder.jobs())
            show(f"Note: The trials in {OLD_STUDY_FILE} go on in {JOURNAL_FILE}.", sys.stderr)
        self._journal = Journal(path, plan.study_name)
        self._journal.create(lower_leads)
        # The user may have mended what failed.
        failed = [name for rerun in self.standings().reruns() for name in rerun.causes]
        for key in {*failed, "no score"} & self._journal.notes().keys():
            self._journal.note(key, None)

    def standings(self) -> Standings:
        """Where the search stands now."""
        return Standings(self._plan, self._journal)

    def run_here(self, at_once: int) -> None:
        """Be the search's one worker, with `at_once` jobs at a time."""
        execution = self._execution
        execution.notice_crowding(at_once)
        with _display(self._plan) as display:
            progress = Progress(self._plan, self._journal, display)

            def announce(job: Job, result: JobResult | None) -> None:
                execution.launcher.announce(job, result)
                progress.update()

            pool = Pool(execution.order, at_once, execution.machine, display)
            stop = Worker(self._plan, self._journal, pool, announce).run(execution.stop)
            progress.update()
        self._stop = execution.stop() or stop

    def run_elsewhere(self, submit: Callable[[], list[Stop | None]]) -> None:
        """Follow the journal while `submit` waits for workers, which return why they stopped."""
        if self.standings().is_complete():
            return
        stop_file = self._folder.path / "stop"
        with self._following():
            stops = submit()
        if stop_file.exists():
            stops.insert(0, Stop("the stop file", TRY_AGAIN))
            stop_file.unlink(missing_ok=True)
        self._stop = next(filter(None, stops), None)

    def report(self, list_jobs: bool) -> int:
        """Write the results, print them, and return the exit status."""
        standings, folder = self.standings(), self._folder
        with self._journal.exclusive():
            write_results(folder.path, standings)
        if standings.ranked:
            from rltrain.sweeps.tuning.figure import draw_search  # waits for matplotlib

            draw_search(folder.path / "search.png", standings, self._journal.frozen_trials())
        if list_jobs:
            print_table(self._results(standings))
        print_summary(folder.shown, standings)
        failed = bool(standings.counts["failed"] or any(each.causes for each in standings.reruns()))
        if not standings.is_complete():
            if self._stop is None:
                raise RunFailure("The workers have ended before the search. Resume it.")
            if self._stop == FULL_DISK:
                raise RunFailure(
                    "The disk is full, so the search has stopped. No trial is lost. Make room, "
                    f"and go on with: rltrain resume {quoted(str(folder.shown))}"
                )
            return self._execution.report_stop(self._stop, failed)
        if why := standings.given_up():
            raise RunFailure(f"The search has ended early. {why}")
        print_next_steps(folder.shown, standings)
        return 1 if failed else 0

    def best_params(self) -> dict[str, Any]:
        """The best trial's parameters, as Optuna has them."""
        return self._journal.frozen_trials()[self.standings().ranked[0].index].params

    def _results(self, standings: Standings) -> dict[str, JobResult]:
        results = {}
        for trial in standings.trials:
            for name in trial.runs:
                result = replace(JobResult.read(self._folder.path / name), cause=None)
                is_lost = trial.status == "failed" and result.status != "finished"
                results[name] = replace(result, status="failed") if is_lost else result
        return results

    @contextmanager
    def _following(self) -> Iterator[None]:
        # Without bars, which would fight with the launcher's own output.
        display, done = _display(self._plan), threading.Event()
        progress = Progress(self._plan, Journal(self._journal.path, self._plan.study_name), display)

        def follow() -> None:
            while not done.wait(_SECONDS_BETWEEN_LOOKS):
                progress.update()
            progress.update()

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def work_elsewhere(plan: Plan, order: Order, launcher_pid: int) -> Stop | None:
    """Be one of the workers that a launcher has placed. Returns why it stopped, if it did."""
    journal = Journal(order.folder / JOURNAL_FILE, plan.study_name)
    stop_file = order.folder / "stop"  # it stays, for all workers to see

    def attempt(signalled: Callable[[], object]) -> Stop | None:
        kind = InProcess if os.getpid() == launcher_pid else Pool  # for Hydra's basic launcher
        worker = Worker(plan, journal, kind(order, 1, None, _display(plan)), lambda *_: None)
        return worker.run(lambda: signalled() or stop_file.exists())

    if "SUBMITIT_EXECUTOR" in os.environ:
        order = replace(order, started=psutil.Process().create_time())
        return outlasting_signals(attempt, lambda _: Standings(plan, journal).is_complete())
    if os.getpid() != launcher_pid:
        order = replace(order, started=time.time())
    return attempt(lambda: None)


def _display(plan: Plan) -> Display:
    return Display("trials", plan.options.trials, brief=True)
