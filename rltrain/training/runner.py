"""The life of one run: claim its folder, build, restore, compile, train and report."""

import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rltrain.config.changes import RESOLVING
from rltrain.config.nesting import is_under
from rltrain.config.options import seconds
from rltrain.config.secrets import remember_secrets
from rltrain.errors import BadInput, RunFailure
from rltrain.runs import provenance
from rltrain.runs.curve import draw_curve
from rltrain.runs.folder import RunFolder, new_folder_path, remove_if_unused
from rltrain.runs.sampling import sampled_scores, sampling_notice
from rltrain.runs.tensorboard import write_hparams
from rltrain.runs.terminal import Terminal
from rltrain.runs.trackers.options import check_trackers
from rltrain.runs.trackers.tracking import Tracking
from rltrain.runtime import ranks
from rltrain.runtime.stopping import EnvHangs, Stop, StopRequests
from rltrain.system.console import quoted
from rltrain.system.failures import scrubbed
from rltrain.training import resume, start
from rltrain.training.build import Built, build
from rltrain.training.compiling import compile_run
from rltrain.training.config import Config
from rltrain.training.evaluate import is_deterministic
from rltrain.training.sizes import check_envs
from rltrain.training.trainer import Trainer


@dataclass(frozen=True)
class Request:
    """What a command asks of one run."""

    config: Config
    command: Sequence[str] = ()
    typed_keys: Collection[str] = ()  # set on the command line, so the user expects an effect
    stored: Config | None = None  # the config of the run in `dir`, if that is to be continued
    callback: Callable[..., object] | None = None  # gets each log's metrics; False stops
    callback_takes_policy: bool = False
    started: float | None = None  # the time from which `time_limit` counts, if not the process's


@dataclass(frozen=True)
class Run:
    """How a run has ended."""

    dir: Path
    info: dict[str, Any]  # the contents of run.json
    stop: Stop | None = None  # a finished run has one too, if it came too late to matter
    is_saved: bool = True  # if not, an env hung at the stop, and the last checkpoint stands


def check(request: Request) -> None:
    """Raise the `BadInput` that can be found without making anything."""
    run = request.config.run
    if request.stored:
        resume.changes_between(request.stored, request.config)
    if run.dir is not None:
        RunFolder(Path(run.dir).expanduser()).check_free(resume=request.stored is not None)
    check_envs(request.config)
    check_trackers(run.log)


def rehearse(config: Config) -> None:
    """Raise the errors that only this machine and a real env can show. Writes nothing."""
    fewest = config.run.env.model_copy(
        update={"num_envs": len(config.run.env.specs()), "workers": 0, "isolate": False}
    )
    one_eval_env = config.eval_env.model_copy(
        update={"num_envs": 1, "workers": 0, "isolate": False}
    )
    config = replace(
        config, run=config.run.model_copy(update={"env": fewest}), eval_env=one_eval_env
    )
    with ExitStack() as cleanup:
        build(
            config,
            RunFolder(Path(config.run.dir or "").expanduser()),
            Terminal(quiet=True),
            cleanup,
            {},
        )


def train(request: Request) -> Run:
    """Start the run or go on with it, until it has finished or is stopped."""
    check(request)
    config, run, terminal = request.config, request.config.run, Terminal(quiet=not ranks.leads())
    stops = StopRequests(seconds(run.time_limit) if run.time_limit else None, request.started)
    with (
        stops.catching_signals(),
        stops.outlasting_a_hung_env(),
        ranks.joined(),
        ExitStack() as cleanup,
    ):
        folder, earlier = _claim(request, cleanup)
        changes = resume.changes_between(request.stored, config) if request.stored else {}
        tracking = Tracking(config.stored(), folder, terminal)
        if earlier and resume.has_nothing_to_do(config, earlier, changes):
            if not (
                ranks.leads() and tracking.complete(earlier["step"], bool(changes), stops.poll)
            ):
                terminal.say(f"{folder.shown} has already finished. To train on, raise steps.")
            return Run(folder.shown, earlier)
        if earlier:
            resume.check_ranks(earlier, folder.shown)

        resolved = _choices_to_keep(earlier.get("resolved", {}), changes)
        built = build(config, folder, terminal, cleanup, resolved)
        remember_secrets(config.stored())
        built.trainer.checkpoints.config = config.stored()
        if request.stored:
            resume.restore(built.trainer, config, earlier, changes, terminal)
            provenance.notice_variables(earlier, terminal.notify)
            start.notice_secrets(changes, terminal)
        terminal.say(start.banner(built, config, folder))
        start.notice_unused_keys(built, config, request.typed_keys, terminal)
        keep = bool(resolved) and "device.compile" not in changes
        compiled = compile_run(built, config, earlier.get("resolved", {}), terminal, keep)

        if request.callback:
            built.trainer.monitor.listeners.append(_calling_back(request, built.trainer, stops))
        stops.watch(folder.path / "stop")
        if not ranks.leads():
            built.trainer.monitor.start(built.trainer.step)
            with terminal.showing_progress(built.trainer.step, built.trainer.steps):
                built.trainer.run(stops)
            return Run(folder.shown, ranks.from_leader(dict), stops.poll())
        _settle_in(folder, built.trainer, config, stops, terminal)
        folder.update_info(
            **start.run_info(built, config, request.command, compiled, earlier, changes),
            sampled=None,
        )
        is_saved = _run(built, config, stops, terminal, tracking)
        title = run.label or f"{config.algo.name} on {run.env.name()}"
        try:
            folder.write(lambda: draw_curve(folder.path, title))
        except BadInput as error:
            terminal.notify(f"curve.png is not drawn: {error}")
        return Run(folder.shown, ranks.from_leader(folder.read_info), stops.poll(), is_saved)


def _claim(request: Request, cleanup: ExitStack) -> tuple[RunFolder, dict[str, Any]]:
    """The run's folder, which the leader holds, and its run.json if the run goes on."""
    config, resume = request.config, request.stored is not None
    claimed: list[RunFolder] = []

    def claim() -> tuple[Path, dict[str, Any]]:
        if config.run.dir is None:
            folder = RunFolder(new_folder_path(f"{config.algo.name}-{config.run.env.name()}"))
            cleanup.callback(remove_if_unused, folder.path)
        else:
            folder = RunFolder(Path(config.run.dir).expanduser())
        cleanup.enter_context(folder.claimed(resume=resume))
        claimed.append(folder)
        return folder.shown, folder.read_info() if resume else {}

    path, earlier = ranks.from_leader(claim)
    return claimed[0] if claimed else RunFolder(path), earlier


def _settle_in(
    folder: RunFolder, trainer: Trainer, config: Config, stops: StopRequests, terminal: Terminal
) -> None:
    """Have all that writes to the folder follow it, if it is moved or has to be made again."""

    def follow(notice: str) -> None:
        stops.watch(folder.path / "stop")
        terminal.log_to(folder.path / "train.log", folder.write)
        trainer.move_to(folder.path)
        terminal.say(f"Note: {notice}", "yellow")
        if folder.info:
            folder.update_info()
            _write_start_files(trainer, config)

    folder.on_move, trainer.monitor.write = follow, folder.write


def _write_start_files(trainer: Trainer, config: Config) -> None:
    trainer.folder.write_config(config.stored())
    write_hparams(trainer.folder.path, config.stored())
    trainer.scoreboard.write_best()  # the file may be from after the checkpoint


def _choices_to_keep(resolved: Mapping[str, Any], changes: Collection[str]) -> dict[str, Any]:
    """What each `auto` became before a resume. A changed key asks to decide that one again."""
    if "device.training" in changes or "device.inference" in changes:
        return {}  # the others follow from these
    changed = {key.rpartition(".")[2] for key in changes if is_under(key, *RESOLVING)}
    return {name: choice for name, choice in resolved.items() if name not in changed}


def _calling_back(
    request: Request, trainer: Trainer, stops: StopRequests
) -> Callable[[dict[str, float]], None]:
    def listen(metrics: dict[str, float]) -> None:
        assert request.callback
        if request.callback_takes_policy:
            policy = trainer.scoreboard.current_policy(trainer.step)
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
    built: Built, config: Config, stops: StopRequests, terminal: Terminal, tracking: Tracking
) -> bool:
    """Train, and record in `run.json` how that ended. Returns whether the run is saved."""
    trainer, folder = built.trainer, built.trainer.folder
    first_step = trainer.step
    folder.write(lambda: _write_start_files(trainer, config))
    terminal.log_to(folder.path / "train.log", folder.write)
    try:
        trainer.monitor.start(trainer.step)
        tracking.start(trainer.monitor.logged_step)
        trainer.monitor.add_tracker(tracking)
        with terminal.showing_progress(trainer.step, trainer.steps):
            stop = trainer.run(stops)
    except BaseException as error:
        with suppress(OSError, RunFailure):  # a full disk must not hide the first error
            if isinstance(error, KeyboardInterrupt):
                folder.update_info(status="stopped")
            else:
                folder.update_info(status="failed", error=scrubbed(str(error)))
                terminal.log(traceback.format_exc())
        if not isinstance(error, EnvHangs):
            raise
        terminal.notify(
            f"An env has not answered for {stops.hang_watch.patience:.0f} s, so the run stops "
            "without finishing its round."
        )
        if ranks.count() > 1:  # the others wait in the round
            raise
        return False
    else:
        if stop and stop.reason == "time_limit" and trainer.step == first_step > 0:
            terminal.notify(
                "time_limit has passed without a new step. Raise it, or shorten the evaluations."
            )
        final = trainer.scoreboard.final_at(trainer.step)
        sampled = (
            sampled_scores(trainer.monitor.recent_returns())
            if _only_sampling_differs(config)
            else None
        )
        if gap := sampling_notice(sampled, final):
            command = f"rltrain eval {quoted(str(folder.shown))} deterministic=false"
            terminal.notify(f"{gap} To score it as it samples: {command}")
        terminal.log(f"Stopped by {stop.reason}." if stop else "Finished.")
        folder.update_info(
            status="stopped" if stop else "finished",
            seconds=round(trainer.monitor.seconds, 3),
            final_evaluation=final,
            sampled=sampled,
            best_evaluation=trainer.scoreboard.best,
        )
        return True
    finally:
        trainer.monitor.close()
        status = (folder.info or {}).get("status", "running")
        with suppress(OSError):  # as above
            tracking.close("failed" if status == "running" else status, stops.poll)
