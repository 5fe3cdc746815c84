"""The life of one run: claim its folder, build, restore, compile, train and report."""

import shlex
import traceback
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rltrain.builder import Built, build
from rltrain.config import Config, changes_on_resume, is_under, leaves
from rltrain.envs.making import env_file, env_maker, env_name
from rltrain.errors import BadInput
from rltrain.options import seconds
from rltrain.runs import provenance
from rltrain.runs.curve import draw_curve
from rltrain.runs.folder import RunFolder, new_folder_path, remove_if_unused
from rltrain.runs.terminal import Terminal
from rltrain.runtime import devices
from rltrain.runtime.native import CannotCompile
from rltrain.runtime.stopping import Stop, StopRequests


@dataclass(frozen=True)
class Request:
    config: Config
    command: Sequence[str] = ()
    typed_keys: Collection[str] = ()  # set on the command line, so the user expects an effect
    stored: Config | None = None  # the config of the run in `dir`, if that is to be continued


@dataclass(frozen=True)
class Run:
    dir: Path
    info: dict[str, Any]  # the contents of run.json
    stop: Stop | None = None


def check(request: Request) -> None:
    """Raise the `BadInput` that can be found without making anything."""
    run = request.config.run
    if request.stored:
        changes_on_resume(request.stored, request.config)
    if run.dir is not None:
        RunFolder(Path(run.dir).expanduser()).check_free(resume=request.stored is not None)
    devices.check(run.device)
    env_maker(run.env)
    if run.eval.episodes:
        env_maker(request.config.eval_env)


def train(request: Request) -> Run:
    check(request)
    config, run, terminal = request.config, request.config.run, Terminal()
    with ExitStack() as cleanup:
        if run.dir is None:
            folder = RunFolder(new_folder_path(f"{config.algo.name}-{env_name(run.env.id)}"))
            cleanup.callback(remove_if_unused, folder.path)
        else:
            folder = RunFolder(Path(run.dir).expanduser())
        cleanup.enter_context(folder.claimed(resume=request.stored is not None))

        earlier = folder.read_info() if request.stored else {}
        changes = changes_on_resume(request.stored, config) if request.stored else {}
        if earlier.get("status") == "finished" and not changes:
            terminal.say(f"{folder.shown} has already finished. To train on, raise steps.")
            return Run(folder.shown, earlier)

        # A changed device key is a request to decide again.
        same_devices = not any(is_under(key, "device") for key in changes)
        resolved = earlier.get("resolved", {}) if same_devices else {}
        built = build(config, folder, terminal, cleanup, resolved)
        if request.stored:
            _restore(built, config, earlier, changes, terminal)
        terminal.say(_banner(built, config, folder))
        _notice_unused_keys(request, built, terminal)
        compiled = _compile(built, config, resolved, terminal)

        limit = seconds(run.time_limit) if run.time_limit else None
        stops = StopRequests(folder.path / "stop", limit)
        cleanup.enter_context(stops.catching_signals())
        folder.update_info(**_start_info(request, built, compiled, earlier, changes))
        folder.write_config(config.stored())
        terminal.log_to(folder.path / "train.log")
        stop = _run(built, stops, folder, terminal)
        draw_curve(folder.path, run.label or f"{config.algo.name} on {env_name(run.env.id)}")
        return Run(folder.shown, folder.read_info(), stop)


def _restore(
    built: Built, config: Config, earlier: Mapping[str, Any], changes: Any, terminal: Terminal
) -> None:
    trainer = built.trainer
    if state := trainer.checkpoints.load_newest(terminal.notify):
        try:
            trainer.state().load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            raise BadInput(
                f"The checkpoint does not fit the run's config and env: {error}\n"
                "Undo any edit of config.yaml or of the env's spaces."
            ) from None
        terminal.say(f"Resuming at step {trainer.step:,}. The envs start new episodes.")
    else:
        terminal.say("The run has no checkpoint yet, so it starts again.")
    if earlier["status"] == "finished" and trainer.is_done():
        raise BadInput(
            f"The run finished at step {trainer.step:,}, so the change would have no effect. "
            "To train on, raise steps (and eval.stop_at, if it ended there)."
        )
    if "steps" in changes and any(key.endswith(".end") for key, _ in leaves(config.stored())):
        terminal.notify("steps has changed, so the schedules are stretched over the new total.")
    provenance.notice_change(earlier["env_file"], terminal.notify)


def _banner(built: Built, config: Config, folder: RunFolder) -> str:
    run, architecture = config.run, built.trainer.algorithm.model.architecture
    rows = {
        "env": f"{run.env.id} x {run.env.num_envs}",
        "observations": architecture.observations,
        "actions": architecture.actions,
        "preset": run.preset or "none",
        "devices": f"acting on {built.inference}, learning on {built.training}, "
        f"{run.device.precision}, {built.threads} thread{'s' if built.threads > 1 else ''}",
        "folder": folder.shown,
    }
    heading = f"rltrain: {config.algo.name} for {built.trainer.steps:,} steps, seed {run.seed}"
    return "\n".join([heading, *(f"  {name:<13} {value}" for name, value in rows.items())])


def _notice_unused_keys(request: Request, built: Built, terminal: Terminal) -> None:
    actions = built.trainer.algorithm.model.architecture.actions
    unused = {f"algo.{key}": why for key, why in request.config.algo.unused_keys(actions).items()}
    for section, reason in (unused | request.config.unused_keys()).items():
        for key in request.typed_keys:
            if is_under(key, section):
                terminal.notify(f"{key} has no effect, because {reason}.")


def _compile(built: Built, config: Config, earlier: Mapping[str, Any], terminal: Terminal) -> bool:
    options, steps = config.run.device, config.run.steps
    if not devices.wants_compiling(options, steps, earlier):
        return False
    try:
        built.compiler.compile(steps >= devices.FUSE_FROM_STEPS, terminal.building)
    except CannotCompile as error:
        if options.compile is True:
            raise BadInput(
                f"device.compile=true, but {error}. device.compile=false trains eagerly."
            ) from None
        terminal.notify(f"Training eagerly, which is slower: {error}.")
        return False
    return True


def _start_info(
    request: Request, built: Built, compiled: bool, earlier: Mapping[str, Any], changes: Any
) -> dict[str, Any]:
    config, step = request.config, built.trainer.step
    process = {
        "command": shlex.join(["rltrain", *request.command]),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": provenance.versions(),
        "hardware": provenance.hardware(built.training),
    }
    info = {
        "status": "running",
        "step": step,
        "label": config.run.label,
        "final_evaluation": None,
        "best_evaluation": None,
        "error": None,
        "resolved": {
            "training": str(built.training),
            "inference": str(built.inference),
            "threads": built.threads,
            "compile": compiled,
        },
    }
    if earlier:
        resume = {"step": step, "changes": changes, "exact": False, **process}
        return info | {"resumes": [*earlier["resumes"], resume]}
    file = env_file(config.run.env.id)
    return info | process | {"env_file": file and provenance.source_file(file), "resumes": []}


def _run(built: Built, stops: StopRequests, folder: RunFolder, terminal: Terminal) -> Stop | None:
    trainer = built.trainer
    trainer.monitor.start(trainer.step)
    try:
        trainer.scoreboard.write_best()  # the file may be from after the checkpoint
        with terminal.showing_progress(trainer.step, trainer.steps):
            stop = trainer.run(stops)
    except BaseException as error:
        with suppress(OSError):  # a full disk must not hide the first error
            if isinstance(error, KeyboardInterrupt):
                folder.update_info(status="stopped")
            else:
                folder.update_info(status="failed", error=str(error))
                terminal.log(traceback.format_exc())
        raise
    finally:
        trainer.monitor.close()
    terminal.log(f"Stopped by {stop.reason}." if stop else "Finished.")
    folder.update_info(
        status="stopped" if stop else "finished",
        seconds=round(trainer.monitor.seconds, 3),
        final_evaluation=trainer.scoreboard.final_at(trainer.step),
        best_evaluation=trainer.scoreboard.best,
    )
    return stop
