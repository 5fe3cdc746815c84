"""Sees a search through: checks it, opens its journal, has it worked on, and reports."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from rltrain.errors import BadInput, RunFailure
from rltrain.reports.text import counted
from rltrain.runs.folder import config_text
from rltrain.runtime.stopping import TRY_AGAIN, Stop
from rltrain.runtime.storage import write_text
from rltrain.sweeps.display import Display, print_table
from rltrain.sweeps.job import Job, JobResult, SweepContext
from rltrain.sweeps.pool import InProcess, Pool
from rltrain.sweeps.remote import is_under_submitit, outlasting_signals, with_own_clock
from rltrain.sweeps.runner import SweepRunner
from rltrain.sweeps.tuning.journal import JOURNAL_FILE, Journal
from rltrain.sweeps.tuning.leaderboard import Leaderboard
from rltrain.sweeps.tuning.migrations import upgrade_study
from rltrain.sweeps.tuning.plan import SearchPlan
from rltrain.sweeps.tuning.results import Progress, print_next_steps, print_summary, write_results
from rltrain.sweeps.tuning.worker import FULL_DISK, Worker
from rltrain.system.console import quoted, show

_SECONDS_BETWEEN_LOOKS = 1.0


class Search:
    """The search `plan`, in the folder of `runner`."""

    def __init__(self, plan: SearchPlan, runner: SweepRunner) -> None:
        self._plan, self._runner, self._folder = plan, runner, runner.folder
        self._journal_path = runner.folder.path / JOURNAL_FILE

    def run(self, work: Callable[[int], Stop | None], overrides: list[str]) -> int:
        """Start the search or go on with it, and return the exit status.

        Each job of a launcher, whose config `overrides` compose, calls `work` to be a worker.
        """
        runner, jobs = self._runner, self._runner.limits.jobs or 1
        self._check()
        with runner.started(search=self._plan.entry(runner.context.command)):
            self._open_journal()
            self._introduce(jobs)
            if runner.launcher.is_local:
                return self._report(self._run_here(jobs))
            return self._report(self._run_elsewhere(work, [overrides] * jobs))

    def _check(self) -> None:
        """Raise the `BadInput` that would fail many trials. Writes nothing."""
        plan, space = self._plan, self._plan.space
        jobs = space.probes()
        if plan.options.reruns and not space.shipped:
            jobs.append(space.job("default", [], plan.seeds[0]))
        if not all(job.values["eval"]["episodes"] for job in self._runner.check(jobs)):
            raise BadInput("A search needs each trial's final return. Remove eval.episodes=0.")
        if self._journal_path.exists():
            trials = Journal(self._journal_path, plan.study_name).frozen_trials()
            for each in space.ranges:
                each.refuse_another_kind(trials)

    def _open_journal(self) -> None:
        name, lower_leads = self._plan.study_name, self._plan.objective.lower_leads
        upgrade_study(self._folder, name, lower_leads)
        self._journal = Journal(self._journal_path, name)
        self._journal.create(lower_leads)
        # The user may have mended what failed.
        failed = [name for rerun in self._leaderboard().reruns() for name in rerun.causes]
        for key in {*failed, "no score"} & self._journal.notes().keys():
            self._journal.note(key, None)

    def _introduce(self, jobs: int) -> None:
        plan, is_local = self._plan, self._runner.launcher.is_local
        aim = f"{'lowest' if plan.objective.lower_leads else 'highest'} {plan.objective.name}"
        seeds = f", each the mean of {len(plan.seeds)} seeds" if len(plan.seeds) > 1 else ""
        where = f"{jobs} at a time" if is_local else f"on {counted(jobs, 'worker')}"
        trials = counted(plan.options.trials, "trial")
        lines = [f"Searching for the {aim}: {trials}{seeds}, {where}, in {self._folder.shown}"]
        lines += [f"  {word}" for word in plan.space.shipped]
        show("\n".join([*lines, *(f"Note: {notice}" for notice in plan.notices)]), sys.stderr)

    def _leaderboard(self) -> Leaderboard:
        return Leaderboard(self._plan, self._journal)

    def _run_here(self, at_once: int) -> Stop | None:
        """Be the search's one worker, with `at_once` jobs at a time. Returns any stop."""
        runner = self._runner
        runner.notice_crowding(at_once)
        with _display(self._plan) as display:
            progress = Progress(self._plan, self._journal, display)

            def announce(job: Job, result: JobResult | None) -> None:
                runner.launcher.announce(job, result)
                progress.update()

            pool = Pool(runner.context, at_once, runner.machine, display)
            stop = Worker(self._plan, self._journal, pool, announce).run(runner.stop)
            progress.update()
        return runner.stop() or stop

    def _run_elsewhere(
        self, work: Callable[[int], Stop | None], jobs: list[list[str]]
    ) -> Stop | None:
        """Follow the journal while the launcher's workers run. Returns why they have stopped."""
        if self._leaderboard().is_complete():
            return None
        with self._following():
            results = self._runner.launcher.submit(work, jobs)
        if errors := [each for each in results if isinstance(each, Exception)]:
            raise RunFailure(f"A worker has failed: {errors[0]}\nResume the search.")
        if (stop_file := self._folder.path / "stop").exists():
            stop_file.unlink(missing_ok=True)
            return Stop("the stop file", TRY_AGAIN)
        return next((each for each in results if isinstance(each, Stop)), None)

    def _report(self, stop: Stop | None) -> int:
        """Write the results, print them, and return the exit status."""
        board, folder = self._leaderboard(), self._folder
        with self._journal.lock:
            write_results(folder.path, board)
        if board.ranked:
            from rltrain.sweeps.tuning.figure import draw_search  # waits for matplotlib

            draw_search(folder.path / "search.png", board, self._journal.frozen_trials())
        if not self._plan.is_tune:
            self._report_as_a_sweep(board)
        print_summary(folder.shown, board)
        failed = bool(board.counts["failed"] or any(each.causes for each in board.reruns()))
        if not board.is_complete():
            if stop is None:
                raise RunFailure("The workers have ended before the search. Resume it.")
            if stop == FULL_DISK:
                raise RunFailure(
                    "The disk is full, so the search has stopped. No trial is lost. Make room, "
                    f"and go on with: rltrain resume {quoted(str(folder.shown))}"
                )
            return self._runner.report_stop(stop, failed)
        if why := board.given_up():
            raise RunFailure(f"The search has ended early. {why}")
        print_next_steps(folder.shown, board)
        return 1 if failed else 0

    def _report_as_a_sweep(self, board: Leaderboard) -> None:
        """`-m` also gives the file of Hydra's Optuna plugin, and the table of a sweep's jobs."""
        if board.ranked:
            best = board.ranked[0]
            params = self._journal.frozen_trials()[best.index].params
            contents = {"name": "optuna", "best_params": params, "best_value": best.score}
            write_text(self._folder.path / "optimization_results.yaml", config_text(contents))
        results = {}
        for trial in board.trials:
            for name in trial.runs:
                result = replace(JobResult.read(self._folder.path / name), cause=None)
                is_lost = trial.status == "failed" and result.status != "finished"
                results[name] = replace(result, status="failed") if is_lost else result
        print_table(results)

    @contextmanager
    def _following(self) -> Iterator[None]:
        # Without bars, which would fight with the launcher's own output.
        display, done = _display(self._plan), threading.Event()
        progress = Progress(self._plan, Journal(self._journal_path, self._plan.study_name), display)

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


def work_elsewhere(plan: SearchPlan, context: SweepContext) -> Stop | None:
    """Be one of the workers that a launcher has placed. Returns why it stopped, if it did."""
    context = with_own_clock(context)
    journal = Journal(context.folder / JOURNAL_FILE, plan.study_name)
    stop_file = context.folder / "stop"  # it stays, for all workers to see

    def attempt(signalled: Callable[[], object]) -> Stop | None:
        kind = InProcess if os.getpid() == context.pid else Pool  # for Hydra's basic launcher
        worker = Worker(plan, journal, kind(context, 1, None, _display(plan)), lambda *_: None)
        return worker.run(lambda: signalled() or stop_file.exists())

    if is_under_submitit():
        return outlasting_signals(attempt, lambda _: Leaderboard(plan, journal).is_complete())
    return attempt(lambda: None)


def _display(plan: SearchPlan) -> Display:
    return Display("trials", plan.options.trials, brief=True)
