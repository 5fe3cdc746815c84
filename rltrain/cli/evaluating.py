"""Evaluates one stored policy, as the keys of `rltrain eval` ask."""

import os
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import torch

from rltrain.cli.policy_envs import env_of
from rltrain.collecting.acting import Acting
from rltrain.compile.compiler import Compiler
from rltrain.config.options import Count, Natural, Options, Positive
from rltrain.config.secrets import hidden
from rltrain.config.versions import notices_of_old_rules
from rltrain.data.episodes import Constraint
from rltrain.envs.cameras import filmed_envs, shown_envs
from rltrain.envs.spec import EnvContext, EnvOptions, working_in
from rltrain.errors import BadInput
from rltrain.policy.trained import Policy, load
from rltrain.runs import provenance
from rltrain.runs.folder import RunFolder
from rltrain.runs.labelled import LabelledResult, write_result
from rltrain.runs.sampling import sampling_notice
from rltrain.runs.stored_config import read_stored_config
from rltrain.runs.terminal import Terminal
from rltrain.runtime.devices import checked_device, gpu_arithmetic
from rltrain.runtime.seeds import Seeds
from rltrain.runtime.transfer import HOST, Replica
from rltrain.training.envs import evaluation_envs, require_same_spaces
from rltrain.training.evaluate import Evaluator, Scores, VideoRecorder, evaluation_starts
from rltrain.training.offline import architecture_in
from rltrain.training.sizes import refuse_too_many_envs

_WATCHED_EPISODES = 5  # in a window they play in real time
_SCORING = {"checkpoint", "episodes", "deterministic", "seed", "length_cap", "env"}  # of the keys


class EvalCommand(Options):
    """The keys of `rltrain eval`."""

    label: str | None = None
    checkpoint: str | None = None
    episodes: Count | None = None
    deterministic: bool | None = None  # by default as in the run
    trust_code: bool = False
    seed: Natural | None = None  # by default the run's, which repeats its final evaluation
    device: str = "cpu"
    length_cap: Count | None = None
    video: bool | str = False
    video_seconds: Positive | None = None
    render: bool = False
    env: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)


def evaluate(path: Path, command: EvalCommand, terminal: Terminal) -> Scores:
    """The scores of a run or a policy file. With a label, the run keeps them."""
    trusted = command.trust_code or path.is_dir()  # a run's config names code anyway
    policy, folder = load(path, command.checkpoint, trust_code=trusted), RunFolder(path)
    env = env_of(policy, command.env, trusted)
    info = folder.read_info() if folder.holds_run() else {}
    recorded = info.get("env_files", [])
    provenance.notice_changes([Path(file["path"]) for file in recorded], recorded, terminal.notify)
    provenance.notice_variables(info, terminal.notify)
    for notice in notices_of_old_rules(_config_of(folder, env)):
        terminal.notify(notice)
    scores = _play(policy, env, _video_path(path, command), command, terminal)
    is_as_trained = not command.env and policy.origin["step"] == info.get("step")
    gap = sampling_notice(info.get("sampled"), scores)
    if gap and is_as_trained and _is_deterministic(policy, command):
        terminal.notify(f"{gap} To score {path} as it samples, add deterministic=false.")
    if command.label:
        settings = command.model_dump(include=_SCORING, exclude_defaults=True)
        settings = hidden(settings, told_apart=True)
        result = LabelledResult(policy.origin["step"], info["step"], settings, scores)
        write_result(folder.path, command.label, result)
    return scores


def _is_deterministic(policy: Policy, command: EvalCommand) -> bool:
    asked = command.deterministic
    return policy.origin["deterministic"] if asked is None else asked


def _play(
    policy: Policy, env: EnvOptions, video: Path | None, command: EvalCommand, terminal: Terminal
) -> Scores:
    origin = policy.origin
    architecture = architecture_in(env, policy.model.architecture, origin)
    device = checked_device("device", "cpu" if command.device == "auto" else command.device)
    seeds = Seeds(origin["seed"] if command.seed is None else command.seed)
    episodes = command.episodes or (_WATCHED_EPISODES if command.render else 100)
    refuse_too_many_envs(env, min(env.num_envs, episodes))
    deterministic = _is_deterministic(policy, command)
    with ExitStack() as cleanup:
        video = video and (
            video.absolute() if env.workdir not in (None, str(Path.cwd())) else video
        )
        cleanup.enter_context(working_in(env.workdir, terminal.notify))
        starts = evaluation_starts(seeds, env.num_envs + len(env.tasks), final=True)
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if device.type == "cuda":
            cleanup.enter_context(gpu_arithmetic("fp32"))
        actor = Replica(policy.model.actor, HOST, device).module
        seeds.seed_globals()
        if video:
            _check_writable(video)
            filmed, cameras = filmed_envs(env, architecture.network.history(), starts)
            with closing(filmed):
                require_same_spaces(filmed, architecture)
                playing = actor, device, seeds, deterministic, command.video_seconds or 60
                for file in VideoRecorder(filmed, cameras, *playing).film(video, final=True):
                    terminal.say(f"Wrote {file}")
            seeds.seed_globals()
        if command.render:
            envs = shown_envs(env, architecture.network.history(), starts)
            cleanup.callback(envs.close)
            require_same_spaces(envs, architecture)
        else:
            context = EnvContext(starts, needs_cost=bool(origin["constraint"]))
            envs = evaluation_envs(
                env, episodes, architecture, device, cleanup, terminal.notify, context
            )
        cap, limit = command.length_cap or origin["length_cap"], origin["constraint"]
        scoring = deterministic, cap, limit and Constraint(**limit)
        acting = Acting(actor, envs, device)
        if origin.get("compiled"):  # so that it rounds as the run's own evaluations did
            _compile(acting, terminal)
        evaluator = Evaluator(envs, acting, seeds, *scoring, terminal.notify)
        with terminal.evaluating("evaluating") as evaluator.on_progress:
            return evaluator.evaluate(episodes, final=True)


def _compile(acting: Acting, terminal: Terminal) -> None:
    compiler = Compiler()
    acting.add_play_to(compiler)
    compiler.compile_or_say_why("Evaluating", terminal.notify)


def _config_of(folder: RunFolder, env: EnvOptions) -> dict[str, Any]:
    """The run's config, or what a policy knows of it. Evaluating needs no config."""
    with suppress(BadInput):
        if folder.holds_run() and (stored := read_stored_config(folder)):
            return stored
    return {"env": env.model_dump()}


def _check_writable(path: Path) -> None:
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise BadInput(f"Cannot write {path}. Name another file: video=FILE.mp4")


def _video_path(source: Path, command: EvalCommand) -> Path | None:
    if command.video is False:
        if command.video_seconds:
            raise BadInput("video_seconds needs video=true.")
        return None
    if command.video is True:
        in_run = source / "videos" / (command.checkpoint or "last")
        return (in_run if source.is_dir() else source).with_suffix(".mp4")
    if not command.video.endswith(".mp4"):
        raise BadInput(f"video={command.video} should be true, false or a file that ends in .mp4.")
    return Path(command.video).expanduser()
