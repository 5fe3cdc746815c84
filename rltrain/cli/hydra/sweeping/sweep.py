"""`rltrain -m`: a run for each combination of values, or for each trial of a search."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rltrain.cli.hydra.composer import Composer
from rltrain.cli.hydra.errors import hydra_errors
from rltrain.cli.hydra.overrides import parse_one, split
from rltrain.cli.hydra.plugins import make_sweeper
from rltrain.cli.hydra.stored import literal
from rltrain.cli.hydra.sweeping.launcher import HydraLauncher
from rltrain.cli.hydra.sweeping.swept_keys import SHARED_KEYS, Space, with_digest
from rltrain.config.chosen import Chosen
from rltrain.config.versions import upgraded
from rltrain.errors import BadInput, RunFailure
from rltrain.runs.folder import RunFolder, new_folder_path, remove_if_unused
from rltrain.sweeps.execution import Execution, Limits
from rltrain.sweeps.folder import SweepFolder
from rltrain.sweeps.job import Job, JobResult


class _Stopped(Exception):
    """Leaves the sweeper's loop, which would go on asking for jobs."""


class Sweep:
    """The command `words`, whose `overrides` give some keys several values."""

    def __init__(self, composer: Composer, words: Sequence[str], overrides: list[str]) -> None:
        self._composer, self._words = composer, words
        self._hydra_overrides = [word for word in overrides if _is_hydras(word)]
        overrides = [word for word in overrides if not _is_hydras(word)]
        files = {choice: file.path for choice, file in composer.files.items()}
        self._config = self._sweep_config(Space(overrides, files).first())
        # The sweeper's own parameters are words like any others, which the command line beats.
        sweeper = self._config.hydra.sweeper
        params = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        self._space = Space([*composer.read([], params, sweeping=True), *overrides], files)
        self._config.hydra.overrides.task = literal(self._space.overrides)
        self._config.hydra.mode = RunMode.MULTIRUN
        self._kind = sweeper._target_.rpartition(".")[2]
        self._checked: dict[tuple[str, ...], Job] = {}
        self._composed: dict[tuple[str, ...], tuple[DictConfig, Chosen | None]] = {}
        self._next_trial = 0

    def run(self) -> int:
        """Run the sweep, and return the exit status."""
        is_grid = self._kind == "BasicSweeper"
        points = self._space.grid() if is_grid else self._space.probes()
        jobs = _named_apart([self._job(point) for point in points]) if is_grid else None
        jobs = jobs or [self._job(point, trial=-1) for point in points]
        for key in SHARED_KEYS:
            if len({repr(job.values.get(key)) for job in jobs}) > 1:
                raise BadInput(
                    f"{key} is for the whole sweep, but its jobs differ. Give one {key}."
                )
        values = jobs[0].values
        with ExitStack() as cleanup:
            path = Path(str(values["dir"])).expanduser() if values["dir"] else None
            if path is None:
                if values["resume"]:
                    raise BadInput("resume=auto needs to know where to look. Add dir=FOLDER.")
                path = new_folder_path("sweep")
                cleanup.callback(remove_if_unused, path)
            if RunFolder(path).holds_run():
                raise BadInput(f"{path} already holds a run. Choose another dir.")
            folder = SweepFolder(path)
            if folder.holds_sweep() and is_grid == bool(folder.read().get("search")):
                raise BadInput(f"{path} holds another kind of sweep. Choose another dir.")
            limits = Limits.of(values)
            self._launcher = HydraLauncher(self._composer, self._config, folder, limits.jobs)
            self._execution = Execution(folder, self._words, self._launcher, limits)
            return self._run_grid(_as_listed(jobs, folder)) if is_grid else self._run_search(jobs)

    def _run_grid(self, jobs: list[Job]) -> int:
        checked = self._execution.check(jobs)
        self._checked = {tuple(job.overrides): job for job in checked}
        with self._execution.started(), suppress(_Stopped):
            self._execution.expect(checked)
            self._sweep()
        return self._execution.report()

    def _run_search(self, probes: list[Job]) -> int:
        if self._kind != "OptunaSweeper":
            raise BadInput(f"{self._kind} is not supported. Use hydra/sweeper=basic or optuna.")
        from rltrain.cli.hydra.sweeping.optuna_settings import make_search, skip_trials

        execution, settings = self._execution, self._config.hydra.sweeper
        if not (self._space.varies() or settings.custom_search_space or settings.search_space):
            raise BadInput("Give the search a key to vary: 'algo.lr=tag(log,interval(1e-4,1e-2))'")
        execution.check([replace(job, name=job.name.partition(",")[2]) for job in probes])
        search, stopped = make_search(settings, execution, probes[0].values), False
        with execution.started(search={"command": self._words, "directory": str(Path.cwd())}):
            self._next_trial = search.catch_up()
            skip_trials(settings, self._next_trial)
            try:
                if execution.stop():
                    raise _Stopped
                self._sweep()
            except _Stopped:
                stopped = True
            except ValueError:  # the sweeper ends by asking for the best trial
                if search.has_winner() or not execution.results:
                    raise
            except RuntimeError as error:  # how it ends if the last point of Optuna's grid fails
                on_grid = settings.sampler._target_.endswith("GridSampler")
                failed = any(each.status == "failed" for each in execution.results.values())
                if isinstance(error, RunFailure) or not (on_grid and failed):
                    raise
            search.write_best()
        return execution.report(more_to_run=stopped)

    def _sweep(self) -> None:
        with hydra_errors():
            sweeper = make_sweeper(self._config, self._launcher.context, self._run_batch)
        sweeper.sweep(self._space.overrides)

    def _run_batch(self, batch: Sequence[Sequence[str]]) -> list[float | None]:
        execution, jobs = self._execution, []
        for overrides in batch:
            jobs.append(self._checked.get(tuple(overrides)) or self._trial(overrides))
        execution.run([job for job in jobs if job.values])
        results = [execution.results[job.name] for job in jobs]
        if execution.stop() and any(each.status not in ("finished", "failed") for each in results):
            raise _Stopped
        return [each.score for each in results]

    def _trial(self, overrides: Sequence[str]) -> Job:
        """The checked job. A sampled config that is not valid fails its trial alone."""
        job = Job(f"trial={self._next_trial}", {})
        try:
            job = self._job(overrides, self._next_trial)
            return self._execution.check([job])[0]
        except BadInput as error:
            self._execution.results[job.name] = JobResult("failed", cause=str(error))
            return Job(job.name, {})
        finally:
            self._next_trial += 1

    def _job(self, overrides: Sequence[str], trial: int | None = None) -> Job:
        with self._composer.blaming_file(overrides):
            config, chosen = self._compose(overrides)
            values = self._composer.plain(config)
        name = self._space.name(overrides, values.get("seed"), trial)
        with hydra_errors():
            environment = {str(key): str(text) for key, text in config.hydra.job.env_set.items()}
        return Job(name, values, list(overrides), environment, chosen=chosen)

    def _compose(self, overrides: Sequence[str]) -> tuple[DictConfig, Chosen | None]:
        """Composing is slow beside a short run, so jobs that differ in the seed alone share it."""
        others = tuple(word for word in overrides if not word.startswith("++seed="))
        if others not in self._composed:
            config = self._composer.compose([*self._hydra_overrides, *others])
            self._composed[others] = config, self._composer.chosen(config, overrides)
        config, chosen = self._composed[others]
        for word in set(overrides) - set(others):
            with hydra_errors():
                config.seed = parse_one(word).value()
        return config, chosen

    def _sweep_config(self, first_job: list[str]) -> DictConfig:
        settings = {
            repr({key: value for key, value in file.values.items() if key.startswith("hydra")})
            for file in self._composer.files.values()
        }
        if len(settings) > 1:
            raise BadInput("The files differ in their hydra keys. Type those on the command line.")
        with self._composer.blaming_file(first_job):
            config = self._composer.compose([*self._hydra_overrides, *first_job])
        for name in ("launcher", "sweeper"):
            if not OmegaConf.is_dict(config.hydra[name]):
                raise BadInput(f"Choose a {name} with the key hydra/{name}, with a slash.")
        return config


def _as_listed(jobs: list[Job], folder: SweepFolder) -> list[Job]:
    """A job that the sweep has listed keeps those values, even if it has not started yet."""
    listed = folder.jobs()
    return [
        replace(job, values=job.chosen.over(upgraded(listed[job.name].values), job.values))
        if job.chosen and job.values["resume"] and job.name in listed
        else job
        for job in jobs
    ]


def _is_hydras(word: str) -> bool:
    return split(word)[0].startswith(("hydra.", "hydra/"))


def _named_apart(jobs: list[Job]) -> list[Job]:
    """Values such as `a/b` and `a_b` would share a folder."""
    names = Counter(job.name for job in jobs)
    for overrides, count in Counter(tuple(job.overrides) for job in jobs).items():
        if count > 1:
            twice = next(job.name for job in jobs if tuple(job.overrides) == overrides)
            raise BadInput(f"The sweep has the job {twice} twice. List each value once.")
    return [
        replace(job, name=with_digest(job.name, repr(job.values | dict.fromkeys(SHARED_KEYS))))
        if names[job.name] > 1
        else job
        for job in jobs
    ]
