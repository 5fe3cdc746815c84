"""The life of one run: claim its folder, build, restore, compile, train and report."""

import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rltrain.config.changes import Changes
from rltrain.config.options import seconds
from rltrain.config.references import variables_of
from rltrain.config.secrets import remember_secrets
from rltrain.envs.single import env_makers
from rltrain.errors import BadInput, EnvFailure, RunFailure
from rltrain.runs import provenance
from rltrain.runs.curve import draw_curve
from rltrain.runs.folder import RunFolder, new_folder_path, remove_if_unused
from rltrain.runs.sampling_gap import sampled_scores, sampling_notice
from rltrain.runs.tensorboard import write_hparams
from rltrain.runs.terminal import Terminal
from rltrain.runs.trackers.options import check_trackers
from rltrain.runs.trackers.tracking import Tracking
from rltrain.runtime import ranks
from rltrain.runtime.hangs import EnvHangs
from rltrain.runtime.stopping import Stop, StopRequests
from rltrain.spaces.sets import BadItems
from rltrain.system.console import quoted
from rltrain.system.failures import scrubbed
from rltrain.training import resume
from rltrain.training.build import Built, build
from rltrain.training.compiling import compile_run
from rltrain.training.config import Config
from rltrain.training.diagnosis import Ending, diagnose
from rltrain.training.evaluator import is_deterministic
from rltrain.training.sizes import check_envs
from rltrain.training.trainer import Trainer


@dataclass(frozen=True)
class Request:
    """What a command asks of one run."""

    config: Config
    command: Sequence[str] = ()
    typed_keys: Collection[str] = ()  # set on the command line, so the user expects an effect
    previous_config: Config | None = None  # of the run in `dir`, if that is to be resumed
    callback: Callable[..., object] | None = None  # gets each log's metrics; False stops
    callback_takes_policy: bool = False
    started: float | None = None  # the time from which `time_limit` counts, if not the process's


@dataclass(frozen=True)
class Run:
    """How a run has ended."""

    dir: Path
    info: dict[str, Any]  # the contents of run.json
    stop: Stop | None = None  # a finished run has one too, if it came too late to matter


def check(request: Request) -> None:
    """Raise the `BadInput` that can be found without making anything."""
    run = request.config.run
    _changes(request)
    if run.dir is not None:
        RunFolder(Path(run.dir).expanduser()).check_free(resume=request.previous_config is not None)
    check_envs(request.config)
    check_trackers(run.log)


def rehearse(config: Config) -> None:
    """Raise the errors that only this machine and a real env can show. Writes nothing."""
    here = {"workers": 0, "isolate": False, "restarts": 0}
    fewest = config.run.env.model_copy(update=here | {"num_envs": len(config.run.env.specs())})
    config = replace(
        config,
        run=config.run.model_copy(update={"env": fewest}),
        eval_env=config.eval_env.model_copy(update=here | {"num_envs": 1}),
    )
    folder = RunFolder(Path(config.run.dir or "").expanduser(), read_only=True)
    with ExitStack() as cleanup:
        build(config, folder, Terminal(quiet=True), cleanup, {})


def train(request: Request) -> Run:
    """Start the run or go on with it, until it has finished or is stopped."""
    check(request)
    config, run, terminal = request.config, request.config.run, Terminal(quiet=not ranks.leads())
    stops = StopRequests(seconds(run.time_limit) if run.time_limit else None, request.started)
    with (
        stops.catching_signals(),
        stops.hangs.timing(run.env.timeout),
        ranks.joined(),
        ExitStack() as cleanup,
    ):
        folder, previous_info = _claim(request, cleanup)  # empty unless the run is resumed
        changes = _changes(request)
        tracking = Tracking(config.stored(), folder, terminal) if ranks.leads() else None
        if previous_info and resume.has_nothing_to_do(config, previous_info, changes):
            if not (
                tracking and tracking.complete(previous_info["step"], bool(changes), stops.poll)
            ):
                terminal.say(f"{folder.shown} has already finished. To train on, raise steps.")
            return Run(folder.shown, previous_info)
        if previous_info:
            resume.check_ranks(previous_info, folder.shown)

        kept_choices = resume.choices_to_keep(previous_info, changes)
        built = build(config, folder, terminal, cleanup, kept_choices)
        trainer = built.trainer
        remember_secrets(config.stored())
        resumed = (
            resume.restore(trainer, config, previous_info, changes, terminal)
            if previous_info
            else None
        )
        _announce(built, request, terminal)
        if resumed and "device.compile" in resumed["changes"]:
            kept_choices = {}
        resolved = built.resolved | compile_run(built.compiler, config, kept_choices, terminal)

        if request.callback:
            trainer.reporter.listeners.append(_calling_back(request, trainer, stops))
        _watch_folder(trainer, config, stops, terminal)
        folder.update_info(
            **_start_info(trainer, request, previous_info, resumed), resolved=resolved
        )
        _run(trainer, config, stops, terminal, tracking)
        title = run.label or f"{config.algo.name} on {run.env.name()}"
        try:
            folder.write(lambda: draw_curve(folder.path, title))
        except BadInput as error:
            terminal.notify(f"curve.png is not drawn: {error}")
        with suppress(BadInput):  # that notice has said what is wrong with the CSV files
            folder.write(lambda: _say_any_diagnosis(trainer, request.config, terminal))
        return Run(folder.shown, ranks.from_leader(folder.read_info), stops.poll())


def _say_any_diagnosis(trainer: Trainer, config: Config, terminal: Terminal) -> None:
    final, best = trainer.policies.final_at(trainer.step), trainer.policies.best
    if final and best and (evaluator := trainer.evaluations.evaluator):
        is_game = trainer.algorithm.model.architecture.agents is not None
        ending = Ending(final, best, evaluator.share_at_bounds, is_game)
        if line := diagnose(trainer.folder.path, config, ending):
            terminal.say(f"Diagnosis: {line}", "yellow")


def _changes(request: Request) -> Changes:
    """What a resume changes. Raises `BadInput` for a key that cannot change."""
    previous = request.previous_config
    return resume.changes_between(previous, request.config) if previous else {}


def _claim(request: Request, cleanup: ExitStack) -> tuple[RunFolder, dict[str, Any]]:
    """The run's folder, which only the leading rank may write to, and any run.json in it."""
    config, resumes = request.config, request.previous_config is not None
    folder = RunFolder(Path(config.run.dir or "").expanduser())
    if ranks.leads():
        if config.run.dir is None:
            folder = RunFolder(new_folder_path(f"{config.algo.name}-{config.run.env.name()}"))
            cleanup.callback(remove_if_unused, folder.path)
        cleanup.enter_context(folder.claimed(resume=resumes))
    path, info = ranks.from_leader(lambda: (folder.shown, folder.read_info() if resumes else {}))
    return (folder if ranks.leads() else RunFolder(path, read_only=True)), info


def _announce(built: Built, request: Request, terminal: Terminal) -> None:
    """Say what is about to be trained, and which of the typed keys have no effect on it."""
    config, trainer = request.config, built.trainer
    heading = (
        f"rltrain: {config.algo.name} for {trainer.total_steps:,} steps, seed {config.run.seed}"
    )
    rows = (f"  {name:<13} {value}" for name, value in built.banner_rows.items())
    terminal.say("\n".join([heading, *rows]))
    architecture = trainer.algorithm.model.architecture
    for notice in config.notices_for(architecture, request.typed_keys):
        terminal.notify(notice)


def _start_info(
    trainer: Trainer,
    request: Request,
    previous_info: Mapping[str, Any],
    resumed: dict[str, Any] | None,
) -> dict[str, Any]:
    """What `run.json` says of a run that has just started, or has just been `resumed`."""
    config = request.config
    process = provenance.process(request.command, config.stored(), trainer.replica.source)
    info = {"status": "running", "step": trainer.step, "label": config.run.label}
    info |= dict.fromkeys(["final_evaluation", "best_evaluation", "sampled", "error"])
    if resumed:
        return info | {"resumes": [*previous_info["resumes"], resumed | process]}
    files = [provenance.source_file(file) for file in config.files()]
    read = {"env_files": files, "variables": variables_of(config.stored())}
    return info | process | read | {"resumes": []}


def _watch_folder(
    trainer: Trainer, config: Config, stops: StopRequests, terminal: Terminal
) -> None:
    """Watch the folder's stop file, and fill the folder again if it is moved or deleted."""
    folder = trainer.folder

    def follow(notice: str) -> None:
        stops.watch(folder.path / "stop")
        trainer.checkpoints.replace_if_lost()
        trainer.reporter.logs.flush()
        terminal.say(f"Note: {notice}", "yellow")
        if folder.info:
            folder.update_info()
            _write_start_files(trainer, config)

    stops.watch(folder.path / "stop")
    folder.on_move = follow


def _write_start_files(trainer: Trainer, config: Config) -> None:
    folder = trainer.folder
    folder.write_config(config.stored())
    folder.write(lambda: write_hparams(folder.path, config.stored()))
    trainer.policies.write_best()  # the file may be from after the checkpoint


def _calling_back(
    request: Request, trainer: Trainer, stops: StopRequests
) -> Callable[[dict[str, float]], None]:
    def listen(metrics: dict[str, float]) -> None:
        assert request.callback
        if request.callback_takes_policy:
            policy = trainer.policies.current_policy(trainer.step)
            answer = request.callback(metrics, policy=policy)
        else:
            answer = request.callback(metrics)
        if answer is not None and not answer:  # NumPy's False too
            stops.request("the callback")

    return listen


def _only_sampling_differs(config: Config) -> bool:
    """Whether evaluation poses the problem that training does, but takes the likeliest action."""
    run = config.run
    has_own_env = run.eval.env.keys() - {"num_envs", "workers"}
    # Short episodes weigh more in training, so the mean over tasks is another one too.
    is_other = has_own_env or run.env.schedule or run.env.opponent or run.env.tasks
    return not is_other and is_deterministic(run.eval.deterministic, bool(config.algo.limit()))


def _run(
    trainer: Trainer,
    config: Config,
    stops: StopRequests,
    terminal: Terminal,
    tracking: Tracking | None,
) -> None:
    """Train, and record in `run.json` how that ended."""
    folder, first_step = trainer.folder, trainer.step
    _write_start_files(trainer, config)
    terminal.log_to(folder)
    try:
        trainer.reporter.start(trainer.step)
        if tracking:
            tracking.start(trainer.reporter.logged_step)
            trainer.reporter.logs.trackers.append(tracking)
        with terminal.showing_progress(trainer.step, trainer.total_steps):
            stop = _outlasting_the_envs(trainer, config, stops, terminal)
    except BaseException as error:
        with suppress(OSError, RunFailure):  # a full disk must not hide the first error
            if isinstance(error, KeyboardInterrupt):
                folder.update_info(status="stopped")
            else:
                folder.update_info(status="failed", error=scrubbed(str(error)))
                terminal.log(traceback.format_exc())
        raise
    else:
        if stop and stop.reason == "time_limit" and trainer.step == first_step > 0:
            terminal.notify(
                "time_limit has passed without a new step. Raise it, or shorten the evaluations."
            )
        final, sampled = trainer.policies.final_at(trainer.step), None
        if _only_sampling_differs(config):
            sampled = sampled_scores(trainer.reporter.recent_returns())
        if gap := sampling_notice(sampled, final):
            command = f"rltrain eval {quoted(str(folder.shown))} deterministic=false"
            terminal.notify(f"{gap} To score it as it samples: {command}")
        terminal.log(f"Stopped by {stop.reason}." if stop else "Finished.")
        folder.update_info(
            status="stopped" if stop else "finished",
            seconds=round(trainer.reporter.seconds, 3),
            final_evaluation=final,
            sampled=sampled,
            best_evaluation=trainer.policies.best,
        )
    finally:
        trainer.reporter.logs.close()
        status = (folder.info or {}).get("status", "running")
        with suppress(OSError):  # as above
            if tracking:
                tracking.close("failed" if status == "running" else status, stops.poll)


def _outlasting_the_envs(
    trainer: Trainer, config: Config, stops: StopRequests, terminal: Terminal
) -> Stop | None:
    """Run the trainer. If an env fails, or hangs at a stop, the last whole round is saved."""
    try:
        with stops.hangs.timing(config.run.env.timeout):
            return trainer.run(stops)
    except (EnvFailure, BadItems, EnvHangs) as error:
        if ranks.count() > 1:  # the others wait in the round, and saving takes all of them
            raise
        if trainer.step > trainer.checkpoints.newest_step:
            trainer.save()
        if not isinstance(error, EnvHangs):
            saved = f"The run is saved at step {trainer.step:,}. " if trainer.step else ""
            advice = _advice_on_restarts(config, trainer.restarts.count)
            advice = "" if isinstance(error, BadItems) else advice
            error.args = (f"{error} {saved}{advice}".rstrip(),)
            raise
        terminal.notify(
            f"An env has not answered for {stops.hangs.patience:.0f} s, so the run stops "
            "without finishing its round."
        )
        return stops.poll()


def _advice_on_restarts(config: Config, used: int) -> str:
    if limit := config.run.env.restarts:
        if used < limit:
            return "env.restarts does not cover video, or a vector env that fails as a whole."
        return f"It has had {used:,} restarts. For more, resume it with a higher env.restarts."
    if not config.needs_env() or (maker := env_makers(config.run.env)[0]).atari or maker.batched:
        return ""
    return "If the env fails only now and then, add env.restarts=20, which makes it anew."
